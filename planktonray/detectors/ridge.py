"""`ridge`, the default detector. docs/detectors.md gives the reason for each term of its score."""

import numpy as np
import scipy

from planktonray.detectors.one_class import Scorer
from planktonray.detectors.projection import principal_axes
from planktonray.detectors.sample import Arrays, Part
from planktonray.detectors.whitening import class_means, class_weights, fit_whitening, unit_rows, whiten
from planktonray.records import Array, TaskMap

COMPONENTS, SHRINKAGE, GAMMA, PENALTY, COSINE_SHARE = 384, 0.2, 2.0, 0.05, 0.2
DISTANCE_SHARE, SPAN_SHARE, LANDMARKS = 0.3, 0.4, 3000
_SPAN_FLOOR = 4  # with few classes the span is small, and a distance near 0 means nothing
_TASK_ROWS = 10_000


def fit(train: Part, seed: int, tasks: TaskMap) -> Arrays:
    x, y = train.x, train.y
    arrays = fit_whitening(x, y, COMPONENTS, SHRINKAGE)
    z, length = _on_sphere(arrays, x)
    del x
    arrays |= _fit_span(z * np.sqrt(length)[:, None], y)
    weights, targets = class_weights(y), np.eye(y.max() + 1, dtype=np.float32)[y]
    if len(z) <= LANDMARKS:
        landmarks, right = z, targets
        left = _kernel(z, z)
        left[np.diag_indices(len(z))] += PENALTY / weights
    else:  # Nystrom: every image is fitted, through a class-balanced set of landmarks
        chances = weights.astype(float) / weights.sum(dtype=float)
        landmarks = z[np.random.default_rng(seed).choice(len(z), LANDMARKS, replace=False, p=chances)]
        left, right = PENALTY * (_kernel(landmarks, landmarks) + 1e-3 * np.eye(LANDMARKS)), np.zeros_like(targets[0])
        spans = (slice(start, start + _TASK_ROWS) for start in range(0, len(z), _TASK_ROWS))
        for square, product in tasks(_normal_equations, landmarks, ((z[s], targets[s], weights[s]) for s in spans)):
            left, right = left + square, right + product
    solution = scipy.linalg.cho_solve(scipy.linalg.cho_factor(left, overwrite_a=True), right)
    several = bool(y.max() > 0)  # a single class has no direction, and distance alone decides
    return arrays | {
        "landmarks": landmarks,
        "weights": (several * (1 - COSINE_SHARE) * solution).astype(np.float32),
        "means": several * COSINE_SHARE * unit_rows(class_means(z, y)),
        "gamma": np.array([GAMMA], np.float32),
        "distance_share": np.array([DISTANCE_SHARE], np.float32),
    }


def _fit_span(whitened: Array, y: Array) -> Arrays:
    """The directions in which the class means differ, scaled to a variance of 1 within classes."""
    means = class_means(whitened, y)
    span = principal_axes(means - means.mean(0), max(1, len(means) - 1))
    span = span / (((whitened - means[y]) @ span).std() or 1)
    return {
        "span": span,
        "span_means": means @ span,
        "span_share": np.array([SPAN_SHARE * (len(means) > 1)], np.float32),
    }


def scorer(arrays: Arrays) -> Scorer:
    def score(x: Array) -> Array:
        x = (x - arrays["centre"]) / arrays["spread"]
        length = np.einsum("ij,ij->i", x, x)
        z, whitened_length = _on_sphere(arrays, unit_rows(x))
        direction = _kernel(z, arrays["landmarks"], arrays["gamma"][0]) @ arrays["weights"] + z @ arrays["means"].T
        far = arrays["distance_share"] * np.log1p(length * whitened_length)[:, None]
        p, means = z @ arrays["span"] * np.sqrt(whitened_length)[:, None], arrays["span_means"]
        squared = np.einsum("ij,ij->i", p, p)[:, None] + (means**2).sum(1) - 2 * p @ means.T
        return direction - far - arrays["span_share"] * np.log(squared.clip(0) + _SPAN_FLOOR)

    return score


def _on_sphere(arrays: Arrays, x: Array) -> tuple[Array, Array]:
    """Whitened rows scaled to length 1, and their squared lengths before that."""
    z, outside = whiten(arrays, x)
    length = np.einsum("ij,ij->i", z, z) + outside
    z /= np.sqrt(length).clip(1e-12)[:, None]
    return z, length


def _kernel(z: Array, landmarks: Array, gamma: float = GAMMA) -> Array:
    kernel = (gamma * z) @ landmarks.T
    kernel -= gamma
    return np.exp(kernel, out=kernel)


def _normal_equations(landmarks: Array, rows: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    z, targets, weights = rows
    root = np.sqrt(weights, dtype=np.float64)[:, None]
    kernel = _kernel(z, landmarks) * root
    return kernel.T @ kernel, kernel.T @ (targets * root)
