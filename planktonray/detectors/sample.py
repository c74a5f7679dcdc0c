"""Labelled vectors, and the part of them that one bank may learn from."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from planktonray.records import Array

Arrays = dict[str, Array]
TRAIN, VAL, TEST = range(3)
SPLIT_NAMES = ("train", "val", "test")
FEWEST_TRAINING_IMAGES = 4


@dataclass(frozen=True, eq=False)
class Sample:
    x: Array  # (images, values), as stored
    y: Array  # index into `classes`
    split: Array
    year: Array  # 0 where unknown
    classes: list[str]
    tuned_classes: tuple[int, ...] = ()  # classes that the backbone was tuned on, which can never count as unknown
    widths: tuple[int, ...] = ()  # of the fused feature sets, which stand side by side in `x`
    sizes: Array | None = None  # (images, 2): width and height

    def sizes_of(self, rows: Array) -> Array:
        return np.full((len(self.y), 2), np.nan)[rows] if self.sizes is None else self.sizes[rows]


@dataclass(frozen=True, eq=False)
class Part:
    """Rows of a sample, with `y` counting only the classes of one bank."""

    sample: Sample
    rows: Array
    y: Array

    @property
    def x(self) -> Array:
        return self.sample.x[self.rows].astype(np.float32, copy=False)

    @property
    def sizes(self) -> Array:
        return self.sample.sizes_of(self.rows)


@dataclass(frozen=True, eq=False)
class TrainingSplit:
    """All that a bank may see. No test image and no image of a left-out class is in it."""

    class_ids: Array  # the bank's classes, as indices into the sample's
    train: Part
    val: Part

    @property
    def classes(self) -> list[str]:
        return [self.train.sample.classes[index] for index in self.class_ids]

    def makes_a_bank(self, fewest_classes: int) -> bool:
        return len(self.class_ids) >= fewest_classes and len(self.val.rows) > 0


def training_split(
    sample: Sample, years: Collection[int] | None = None, without: Collection[int] = ()
) -> TrainingSplit:
    usable = ~np.isin(sample.y, list(without)) & (True if years is None else np.isin(sample.year, list(years)))
    counts = np.bincount(sample.y[usable & (sample.split == TRAIN)], minlength=len(sample.classes))
    class_ids = np.flatnonzero(counts >= FEWEST_TRAINING_IMAGES)
    usable &= np.isin(sample.y, class_ids)
    rows = (np.flatnonzero(usable & (sample.split == split)) for split in (TRAIN, VAL))
    train, val = (Part(sample, part, np.searchsorted(class_ids, sample.y[part])) for part in rows)
    return TrainingSplit(class_ids, train, val)
