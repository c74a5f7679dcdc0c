"""`mahalanobis`, the default on tuned features: the distance to a class's mean, under one covariance for all."""

from collections.abc import Sequence

import numpy as np

from planktonray.arrays import squared_lengths
from planktonray.detectors.interface import FitTask, Fitted, Scorer
from planktonray.detectors.settings import Settings
from planktonray.detectors.whitening import class_means, fit_whitening, to_sphere, whiten
from planktonray.records import Array

COMPONENTS, SHRINKAGE = 512, 0.35
RADIUS_SHARE = 0.8  # how far distances are counted in each class's own radius
_PRIOR_IMAGES = 10  # a small class's radius leans on the others'


def fit(task: FitTask, grid: Sequence[Settings]) -> list[Fitted]:
    x, y = task.split.train.x, task.split.train.y
    arrays = fit_whitening(x, y, COMPONENTS, SHRINKAGE)
    z, outside = whiten(arrays, x @ arrays["axes"])
    means, counts = class_means(z, y), np.bincount(y)
    z -= means[y]
    as_if_held_out = (counts + 1) / (counts - 1)
    own = _log_distance((squared_lengths(z) + outside) * as_if_held_out[y])
    radii = np.array([np.median(own[y == index]) for index in range(len(means))])
    radii = (radii - np.median(radii)) * counts / (counts + _PRIOR_IMAGES)
    arrays |= {"means": means, "offsets": (RADIUS_SHARE * radii).astype(np.float32)}
    return [Fitted(task.split.classes, arrays)] * len(grid)


def scorer(fitted: Fitted) -> Scorer:
    arrays, means = fitted.shared, fitted.shared["means"]

    def score(x: Array) -> Array:
        z, outside = whiten(arrays, to_sphere(arrays, x.copy()) @ arrays["axes"])
        squared = (squared_lengths(z) + outside)[:, None] + (means**2).sum(1) - 2 * z @ means.T
        # The radius says how typical an image is, but not which class wins: a loose one would rob its tight twin.
        scores = arrays["offsets"][squared.argmin(1), None] - _log_distance(squared)
        return np.stack([scores, -squared])

    return score


def _log_distance(squared: Array) -> Array:
    return np.log1p(squared.clip(0)) / 2
