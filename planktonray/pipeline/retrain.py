"""Judging a candidate bank against the current one."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from planktonray.cluster.session import Cluster
from planktonray.detectors.settings import Settings
from planktonray.errors import InputError
from planktonray.pipeline.sampling import Draw, draw, gather
from planktonray.pipeline.train import load_bank
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Comparison:
    year: int | None  # of the test images; None if they have none
    images: int
    sensitivity: dict[str, float]  # by bank: the share accepted as their own class, averaged over classes


def compare(writer: Writer, cluster: Cluster, banks: list[str]) -> Comparison:
    """On the latest year's test images, which no bank is ever fitted to."""
    store, manifest = writer.store, writer.manifest
    sets = {name: manifest.banks[name].feature_set for name in banks}
    rows = draw(store, manifest, list(sets.values()), Settings().max_per_class, by_year=True).rows
    rows = rows.filter(pc.field("split") == "test")
    if not len(rows):
        raise InputError("No labelled image is a test image, so two banks cannot be compared.")
    if year := pc.max(rows["year"]).as_py():
        rows = rows.filter(pc.field("year") == year)
    sensitivity = {}
    for name in banks:
        bank, sample = load_bank(store, manifest, name), gather(store, manifest, cluster, sets[name], Draw(rows, []))
        nearest, margin = bank.judge(sample.x)
        right = (np.array(bank.model.classes)[nearest] == np.array(sample.classes)[sample.y]) & (margin >= 0)
        sensitivity[name] = float(np.mean(np.bincount(sample.y, right) / np.bincount(sample.y)))
    return Comparison(year, len(rows), sensitivity)
