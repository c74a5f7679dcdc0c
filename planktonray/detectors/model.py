"""A bank before its thresholds: one score for each class, from any kind of detector."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from planktonray.detectors import linear_svm, mahalanobis, ridge
from planktonray.detectors.one_class import ONE_CLASS, Scorer, fit_one_class
from planktonray.detectors.projection import fit_projection, project
from planktonray.detectors.sample import Arrays, Lesson
from planktonray.detectors.settings import Settings
from planktonray.records import Array, TaskMap

# Detectors that learn from all classes together. Each module has `fit` and `scorer`.
JOINT: dict[str, Any] = {"ridge": ridge, "mahalanobis": mahalanobis, "linear-svm": linear_svm}
_BATCH = 1024


@dataclass(frozen=True, eq=False)
class Model:
    detector: str
    classes: list[str]
    shared: Arrays
    per_class: list[Arrays] = field(default_factory=list)  # of the paper's detectors
    digests: list[str] = field(default_factory=list)  # of the vectors that each of those was fitted to

    @cached_property
    def _scorer(self) -> Scorer:
        if self.detector in JOINT:
            return JOINT[self.detector].scorer(self.shared)
        score = ONE_CLASS[self.detector].scorer(self.per_class)
        return lambda x: score(project(self.shared, x))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    @property
    def units(self) -> Array:
        """Dividing by these makes the scores of large and small classes comparable."""
        return np.array([one["unit"][0] if "unit" in one else 1 for one in self.per_class] or [1] * len(self.classes))

    def scores(self, x: Array) -> Array:
        batches = (x[start : start + _BATCH].astype(np.float32) for start in range(0, len(x), _BATCH))
        return np.concatenate([*map(self._scorer, batches)] or [np.empty((0, len(self.classes)))])

    def nearest(self, x: Array) -> tuple[Array, Array]:
        """The best class and its score."""
        scores = self.scores(x)
        return scores.argmax(1), scores.max(1)


def fit_models(
    lesson: Lesson,
    grid: Sequence[Settings],
    tasks: TaskMap,
    projection: Arrays | None = None,
    parent: Model | None = None,
) -> list[Model]:
    """A model for each of `grid`, which differ in detector and contamination only and so share one projection.

    If the classes of `parent` have the images that they had, it is extended by the new classes alone.
    """
    models = {
        settings: Model(
            settings.detector,
            lesson.classes,
            JOINT[settings.detector].fit(lesson.train, settings.seed, tasks),
        )
        for settings in grid
        if settings.detector in JOINT
    }
    if len(models) < len(set(grid)):
        x, y = lesson.train.x, lesson.train.y
        digests = [hashlib.sha256(x[y == index].tobytes()).hexdigest() for index in range(y.max() + 1)]
        named = list(zip(lesson.classes, digests, strict=True))
        kept: dict[str, Arrays] = {}
        if parent and parent.per_class and set(zip(parent.classes, parent.digests, strict=True)) < set(named):
            projection, kept = parent.shared, dict(zip(parent.classes, parent.per_class, strict=True))
        projection = projection or fit_projection(x, grid[0].components)
        z = project(projection, x)
        for detector in dict.fromkeys(settings.detector for settings in grid if settings not in models):
            alike = [settings for settings in grid if settings.detector == detector]
            new = (z[y == index] for index, name in enumerate(lesson.classes) if name not in kept)
            fitted = iter(tasks(_fit_class, alike, new))
            per_class = [[kept[name]] if name in kept else next(fitted) for name in lesson.classes]
            for number, settings in enumerate(alike):
                models[settings] = Model(
                    detector, lesson.classes, projection, [one[number] for one in per_class], digests
                )
    return [models[settings] for settings in grid]


def _fit_class(grid: list[Settings], z: Array) -> list[Arrays]:
    return fit_one_class(grid[0].detector, z, [settings.contamination for settings in grid], grid[0].seed)
