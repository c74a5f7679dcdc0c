"""`ridge`, the default on frozen features.

In the whitened space, a class's score blends the cosine to its mean, which falls off well for unknown
shapes, with a one-against-rest kernel ridge regression, which follows classes that have several forms.
"""

import numpy as np
import scipy.linalg

from planktonray.detectors.one_class import Scorer
from planktonray.detectors.projection import spread
from planktonray.detectors.sample import Arrays, Part
from planktonray.detectors.whitening import class_means, class_weights, fit_whitening, unit_rows, whiten
from planktonray.records import Array, TaskMap

COMPONENTS, SHRINKAGE, GAMMA, PENALTY, COSINE_SHARE = 384, 0.2, 2.0, 0.05, 0.5
LANDMARKS = 3000
_TASK_ROWS = 10_000


def fit(train: Part, seed: int, tasks: TaskMap) -> Arrays:
    x, y = train.x, train.y
    # Centring a single class on its own mean would leave it no direction.
    arrays = {"centre": class_means(x, y).mean(0) * (y.max() > 0), "spread": spread(x)}
    x -= arrays["centre"]
    x /= arrays["spread"]
    arrays |= fit_whitening(unit_rows(x), y, COMPONENTS, SHRINKAGE)
    z = _on_sphere(arrays, x)
    del x
    weights, targets = class_weights(y), np.eye(y.max() + 1, dtype=np.float32)[y]
    if len(z) <= LANDMARKS:
        landmarks, right = z, targets
        left = _kernel(z, z)
        left[np.diag_indices(len(z))] += PENALTY / weights
    else:  # Nystrom: every image is fitted, through a class-balanced set of landmarks
        chances = weights.astype(float) / weights.sum(dtype=float)
        landmarks = z[np.random.default_rng(seed).choice(len(z), LANDMARKS, replace=False, p=chances)]
        left, right = PENALTY * (_kernel(landmarks, landmarks) + 1e-3 * np.eye(LANDMARKS)), 0
        spans = (slice(start, start + _TASK_ROWS) for start in range(0, len(z), _TASK_ROWS))
        for square, product in tasks(_normal_equations, landmarks, ((z[s], targets[s], weights[s]) for s in spans)):
            left, right = left + square, right + product
    solution = scipy.linalg.cho_solve(scipy.linalg.cho_factor(left, overwrite_a=True), right)
    return arrays | {
        "landmarks": landmarks,
        "weights": ((1 - COSINE_SHARE) * solution).astype(np.float32),
        "means": COSINE_SHARE * unit_rows(class_means(z, y)),
        "gamma": np.array([GAMMA], np.float32),
    }


def scorer(arrays: Arrays) -> Scorer:
    def score(x: Array) -> Array:
        z = _on_sphere(arrays, unit_rows((x - arrays["centre"]) / arrays["spread"]))
        return _kernel(z, arrays["landmarks"], arrays["gamma"][0]) @ arrays["weights"] + z @ arrays["means"].T

    return score


def _on_sphere(arrays: Arrays, x: Array) -> Array:
    z, outside = whiten(arrays, x)
    z /= np.sqrt(np.einsum("ij,ij->i", z, z) + outside).clip(1e-12)[:, None]
    return z


def _kernel(z: Array, landmarks: Array, gamma: float = GAMMA) -> Array:
    kernel = (gamma * z) @ landmarks.T
    kernel -= gamma
    return np.exp(kernel, out=kernel)


def _normal_equations(landmarks: Array, rows: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    z, targets, weights = rows
    root = np.sqrt(weights, dtype=np.float64)[:, None]
    kernel = _kernel(z, landmarks) * root
    return kernel.T @ kernel, kernel.T @ (targets * root)
