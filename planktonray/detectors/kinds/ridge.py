"""`ridge`, the default detector. docs/detectors.md gives the reason for each term of its score."""

from collections.abc import Sequence

import numpy as np
import scipy

from planktonray.arrays import squared_distances, squared_lengths, unit_rows
from planktonray.detectors.interface import FitTask, Fitted, Scorer
from planktonray.detectors.projection import principal_axes, standardise
from planktonray.detectors.sample import Arrays
from planktonray.detectors.settings import Settings
from planktonray.detectors.whitening import class_means, class_weights, fit_whitening, whiten
from planktonray.records import Array, TaskMap

COMPONENTS, SHRINKAGE, GAMMA, PENALTY, COSINE_SHARE = 384, 0.2, 2.0, 0.03, 0.2
DISTANCE_SHARE, SPAN_SHARE, LANDMARKS = 0.3, 0.4, 5000
_SPAN_FLOOR = 4  # with few classes the span is small, and a distance near 0 means nothing
_SOFT_FLOOR, _LEAST_PROBABILITY = 0.02, 0.001
_TASK_ROWS = 6000


def fit(task: FitTask, grid: Sequence[Settings]) -> list[Fitted]:
    x, y = task.split.train.x, task.split.train.y
    arrays = fit_whitening(x, y, COMPONENTS, SHRINKAGE)
    z, length = _on_sphere(arrays, x)
    del x
    arrays |= _fit_span(z * np.sqrt(length)[:, None], y)
    landmarks, solution = _kernel_ridge(z, y, grid[0].seed, task.tasks)
    # A single class has no direction, and distance alone decides.
    kernel_share, cosine_share = (1 - COSINE_SHARE, COSINE_SHARE) if y.max() > 0 else (0.0, 0.0)
    arrays |= {
        "landmarks": landmarks,
        "weights": (kernel_share * solution).astype(np.float32),
        "means": cosine_share * unit_rows(class_means(z, y)),
        "gamma": np.array([GAMMA], np.float32),
        "distance_share": np.array([DISTANCE_SHARE], np.float32),
    }
    return [Fitted(task.split.classes, arrays)] * len(grid)


def _kernel_ridge(z: Array, y: Array, seed: int, tasks: TaskMap) -> tuple[Array, Array]:
    """The landmarks, and each one's weight for each class against the rest."""
    weights = np.sqrt(class_weights(y))  # fully balanced, it would name the common classes less well
    weights, targets = weights / weights.mean(), np.eye(y.max() + 1, dtype=np.float32)[y]
    if len(z) <= LANDMARKS:
        landmarks, right = z, targets
        left = _kernel(z, z)
        left[np.diag_indices(len(z))] += PENALTY / weights
    else:  # Nystrom: every image is fitted, through a sample of them
        chances = weights.astype(float) / weights.sum(dtype=float)
        landmarks = z[np.random.default_rng(seed).choice(len(z), LANDMARKS, replace=False, p=chances)]
        left, right = PENALTY * (_kernel(landmarks, landmarks) + 1e-3 * np.eye(LANDMARKS)), np.zeros_like(targets[0])
        spans = (slice(start, start + _TASK_ROWS) for start in range(0, len(z), _TASK_ROWS))
        for square, product in tasks(_normal_equations, landmarks, ((z[s], targets[s], weights[s]) for s in spans)):
            left, right = left + square, right + product
    return landmarks, scipy.linalg.cho_solve(scipy.linalg.cho_factor(left, overwrite_a=True), right)


def _fit_span(whitened: Array, y: Array) -> Arrays:
    """The directions in which the class means differ, scaled to a variance of 1 within classes."""
    means = class_means(whitened, y)
    span = principal_axes(means - means.mean(0), max(1, len(means) - 1))
    span = span / (((whitened - means[y]) @ span).std() or 1)
    return {
        "span": span,
        "span_means": means @ span,
        "span_share": np.array([SPAN_SHARE if len(means) > 1 else 0], np.float32),
    }


def scorer(fitted: Fitted) -> Scorer:
    arrays = fitted.shared

    def score(x: Array) -> Array:
        x = standardise(arrays, x)
        length = squared_lengths(x)
        z, whitened_length = _on_sphere(arrays, unit_rows(x, in_place=True))
        regression = _kernel(z, arrays["landmarks"], arrays["gamma"][0]) @ arrays["weights"]
        cosine = z @ arrays["means"].T
        from_all = arrays["distance_share"] * np.log1p(length * whitened_length)[:, None]
        in_span = z @ arrays["span"] * np.sqrt(whitened_length)[:, None]
        squared = squared_distances(in_span, arrays["span_means"]).clip(0)
        scores = regression + cosine - from_all - arrays["span_share"] * np.log(squared + _SPAN_FLOOR)
        # The regression estimates a probability, but can fall below 0.
        log_regression = np.log((regression + np.sqrt(regression**2 + _SOFT_FLOOR**2)) / 2 + _LEAST_PROBABILITY)
        return np.stack([scores, log_regression, cosine, -squared])

    return score


def _on_sphere(arrays: Arrays, x: Array) -> tuple[Array, Array]:
    """Whitened rows scaled to length 1, and their squared lengths before that."""
    z, outside = whiten(arrays, x)
    length = squared_lengths(z) + outside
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
