"""`mahalanobis`, the default on tuned features: distance to a class's mean, with one covariance for all."""

import numpy as np

from planktonray.detectors.one_class import Scorer
from planktonray.detectors.sample import Arrays, Part
from planktonray.detectors.whitening import class_means, fit_whitening, unit_rows, whiten
from planktonray.records import Array, TaskMap

COMPONENTS, SHRINKAGE = 1024, 0.1


def fit(train: Part, seed: int, tasks: TaskMap) -> Arrays:
    x = unit_rows(train.x)
    arrays = fit_whitening(x, train.y, COMPONENTS, SHRINKAGE)
    return arrays | {"means": class_means(whiten(arrays, x)[0], train.y)}


def scorer(arrays: Arrays) -> Scorer:
    centre = arrays["means"].mean(0)
    means = arrays["means"] - centre

    def score(x: Array) -> Array:
        z, outside = whiten(arrays, unit_rows(x.copy()))
        z -= centre
        squared = (np.einsum("ij,ij->i", z, z) + outside)[:, None] + (means**2).sum(1) - 2 * z @ means.T
        return -np.log(squared.clip(1e-6))

    return score
