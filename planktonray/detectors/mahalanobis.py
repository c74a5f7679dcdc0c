"""`mahalanobis`, the default on tuned features: the distance to a class's mean, under one covariance for all."""

import numpy as np

from planktonray.detectors.one_class import Scorer
from planktonray.detectors.sample import Arrays, Part
from planktonray.detectors.whitening import class_means, fit_whitening, unit_rows, whiten
from planktonray.records import Array, TaskMap

COMPONENTS, SHRINKAGE = 512, 0.35
RADIUS_SHARE = 0.8  # how far distances are counted in each class's own radius
_PRIOR_IMAGES = 10  # a small class's radius leans on the others'


def fit(train: Part, seed: int, tasks: TaskMap) -> Arrays:
    x, y = train.x, train.y
    arrays = fit_whitening(x, y, COMPONENTS, SHRINKAGE)
    z, outside = whiten(arrays, x)
    means, counts = class_means(z, y), np.bincount(y)
    z -= means[y]
    own = _log_distance((np.einsum("ij,ij->i", z, z) + outside) * ((counts + 1) / (counts - 1))[y])
    radii = np.array([np.median(own[y == index]) for index in range(len(means))])
    radii = (radii - np.median(radii)) * counts / (counts + _PRIOR_IMAGES)
    return arrays | {"means": means, "offsets": (RADIUS_SHARE * radii).astype(np.float32)}


def scorer(arrays: Arrays) -> Scorer:
    means = arrays["means"]

    def score(x: Array) -> Array:
        z, outside = whiten(arrays, unit_rows((x - arrays["centre"]) / arrays["spread"]))
        squared = (np.einsum("ij,ij->i", z, z) + outside)[:, None] + (means**2).sum(1) - 2 * z @ means.T
        # The radius says how typical an image is, but not which class wins: a loose one would rob its tight twin.
        return arrays["offsets"][squared.argmin(1), None] - _log_distance(squared)

    return score


def _log_distance(squared: Array) -> Array:
    return np.log1p(squared.clip(0)) / 2
