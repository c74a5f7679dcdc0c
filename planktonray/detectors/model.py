"""A bank before its thresholds: one score for each class, from any kind of detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np

from planktonray.detectors.interface import Detector, FitTask, Fitted, Scorer
from planktonray.detectors.sample import Part, TrainingSplit
from planktonray.detectors.settings import KINDS, Settings
from planktonray.records import Array, TaskMap

BATCH = 1024


def load_detector(name: str) -> Detector:
    return resolve_name(f"{__package__}.kinds.{KINDS[name].detector}")


@dataclass(frozen=True, eq=False)
class Model:
    detector: str
    fitted: Fitted

    @cached_property
    def _scorer(self) -> Scorer:
        return load_detector(self.detector).scorer(self.fitted)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    @property
    def classes(self) -> list[str]:
        return self.fitted.classes

    @cached_property
    def units(self) -> Array:
        """Dividing by these makes the scores of large and small classes comparable."""
        own = [arrays["unit"][0] for arrays in self.fitted.per_class if "unit" in arrays]
        return np.array(own or [1] * len(self.classes))

    def terms(self, x: Array) -> Array:
        """(terms, images, classes). The first term is the score."""
        batches = (x[start : start + BATCH].astype(np.float32, copy=False) for start in range(0, len(x), BATCH))
        parts = [np.array(self._scorer(batch), copy=None, ndmin=3) for batch in batches]
        parts = parts or [np.empty((1, 0, len(self.classes)), np.float32)]
        return np.concatenate(parts, 1) if len(parts) > 1 else parts[0]

    def scores(self, x: Array) -> Array:
        return np.concatenate([self.terms(part)[0] for part in np.array_split(x, len(x) // (8 * BATCH) + 1)])

    def nearest(self, x: Array) -> tuple[Array, Array]:
        """The best class and its score."""
        scores = self.scores(x)
        return scores.argmax(1), scores.max(1)


def fit_models(
    split: TrainingSplit,
    grid: Sequence[Settings],
    tasks: TaskMap,
    projection_rows: Part | None = None,
    parent: Model | None = None,
) -> list[Model]:
    """A model for each of `grid`, whose settings differ in detector and contamination only."""
    task = FitTask(split, tasks, grid[0].components, projection_rows, parent.fitted if parent else None)
    models = {}
    for name in dict.fromkeys(settings.detector for settings in grid):
        own = [settings for settings in grid if settings.detector == name]
        for settings, fitted in zip(own, load_detector(name).fit(task, own), strict=True):
            models[settings] = Model(name, fitted)
    return [models[settings] for settings in grid]
