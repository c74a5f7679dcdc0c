"""Kernel regression of each class against the rest, as a weighted sum over landmarks."""

from collections.abc import Callable

import numpy as np
import scipy

from planktonray.arrays import gaussian_kernel
from planktonray.detectors.sample import Arrays
from planktonray.detectors.whitening import class_weights
from planktonray.int8_products import Product, plain_product
from planktonray.records import Array

EXACT_UP_TO, _EXACT_GAMMA, _PENALTY = 5000, 2.0, 0.03
_LEARNED_GAMMA = 4.0  # part of the stored form: it marks a bank whose landmarks were learned
_FEWEST_LANDMARKS, _MOST_LANDMARKS, _IMAGES_PER_LANDMARK = 768, 2048, 64
_FEWEST_STEPS, _EPOCHS, _BATCH, _STARTING_IMAGES = 300, 8, 512, 20_000
_LANDMARK_RATE, _WEIGHT_RATE, _NOISE = 0.1, 0.001, 0.25  # the first and last are lengths, for all values together


def regressor(arrays: Arrays, times: Callable[[Array], Product] = plain_product) -> Product:
    gamma = arrays["gamma"][0]
    to_landmarks = times(gamma * arrays["landmarks"].T)
    # An exact fit's weights are large and cancel each other, so they would not bear rounding.
    weigh = (times if gamma == _LEARNED_GAMMA else plain_product)(np.exp(-gamma) * arrays["weights"])

    def regress(z: Array) -> Array:
        closeness = to_landmarks(z)
        return weigh(np.exp(closeness, out=closeness))

    return regress


def fit_regression(z: Array, y: Array, seed: int) -> Arrays:
    """`z` has rows of length 1 at most."""
    importance = np.sqrt(class_weights(y))  # fully balanced, it would name the common classes less well
    importance, targets = importance / importance.mean(), np.eye(y.max() + 1, dtype=np.float32)[y]
    if len(z) <= EXACT_UP_TO:
        left, gamma = gaussian_kernel(z, z, _EXACT_GAMMA), _EXACT_GAMMA
        left[np.diag_indices(len(z))] += _PENALTY / importance
        landmarks, weights = z, _solve(left, targets)
    else:
        (landmarks, weights), gamma = _learn(z, targets, importance, np.random.default_rng(seed)), _LEARNED_GAMMA
    return {"landmarks": landmarks, "weights": weights, "gamma": np.array([gamma], np.float32)}


def _learn(z: Array, targets: Array, importance: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Landmarks that are moved by gradient descent (Adam) do the work of several times as many that stay on images."""
    chances = importance.astype(float) / importance.sum(dtype=float)
    count = int(np.clip(len(z) // _IMAGES_PER_LANDMARK, _FEWEST_LANDMARKS, _MOST_LANDMARKS))
    landmarks = z[random.choice(len(z), count, replace=False, p=chances)]
    some = random.permutation(len(z))[:_STARTING_IMAGES]
    weights = _best_weights(z[some], targets[some], importance[some], landmarks)

    steps, per_value = max(_FEWEST_STEPS, _EPOCHS * len(z) // _BATCH), z.shape[1] ** -0.5
    noise = _NOISE * per_value * random.standard_normal((8 * _BATCH, z.shape[1]), np.float32)
    learned = (landmarks, _LANDMARK_RATE * per_value), (weights, _WEIGHT_RATE)
    moments = [np.zeros((2, *values.shape), np.float32) for values, _ in learned]
    for step, rows in enumerate(random.choice(len(z), (steps, _BATCH), p=chances), 1):
        batch = z[rows] + noise[random.integers(len(noise), size=_BATCH)]
        kernel = gaussian_kernel(batch, landmarks, _LEARNED_GAMMA)
        errors = kernel @ weights - targets[rows]
        slopes = ((errors @ weights.T) * kernel).T @ batch, kernel.T @ errors
        pace = min(1, 2 * (1 - step / steps) + 0.02) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for (values, rate), slope, (mean, square) in zip(learned, slopes, moments, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            values -= rate * pace * mean / (np.sqrt(square) + 1e-8)
    return landmarks, weights


def _best_weights(z: Array, targets: Array, importance: Array, landmarks: Array) -> Array:
    root = np.sqrt(importance, dtype=np.float64)[:, None]
    kernel = gaussian_kernel(z, landmarks, _LEARNED_GAMMA) * root
    penalty = _PENALTY * (gaussian_kernel(landmarks, landmarks, _LEARNED_GAMMA) + 1e-3 * np.eye(len(landmarks)))
    return _solve(kernel.T @ kernel + penalty, kernel.T @ (targets * root))


def _solve(left: Array, right: Array) -> Array:
    solution = scipy.linalg.cho_solve(scipy.linalg.cho_factor(left, overwrite_a=True), right)
    return np.ascontiguousarray(solution, np.float32)
