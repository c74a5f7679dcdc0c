"""Calibrated class probabilities: a weighted sum of a detector's terms, fitted on validation images."""

from dataclasses import dataclass

import numpy as np
import scipy

from planktonray.records import Array

_SHRINKAGE = 0.1  # keeps a few validation images that happen to be all right from making every image certain
_FREQUENCY_SHRINKAGE = 4  # a few images must not decide how much the smallest classes are raised


@dataclass(frozen=True, eq=False)
class Calibration:
    weights: Array  # of the terms
    offsets: Array  # for each class; they take out what its number of labels has put in

    def log_probabilities(self, terms: Array) -> Array:
        """(images, classes), as if all classes were equally common."""
        return scipy.special.log_softmax(np.tensordot(self.weights, terms, 1) + self.offsets, 1)


def fit_calibration(terms: Array, y: Array, training_counts: Array) -> Calibration:
    """`terms` are (terms, images, classes), of validation images."""
    frequency = np.log(training_counts, dtype=np.float32)
    terms = np.concatenate([terms, np.broadcast_to(frequency, terms[:1].shape)])
    terms -= terms.mean(2, keepdims=True)
    scales = terms.std((1, 2)) + 1e-6
    terms /= scales[:, None, None]
    rows = np.arange(len(y))
    # Each image's prior is from the others. Its own label in it would make the terms seem less needed than they are.
    prior = np.log(np.bincount(y, minlength=len(frequency)) - np.eye(len(frequency), dtype=np.float32)[y] + 0.5)
    shrinkage = np.append(np.full(len(terms) - 1, _SHRINKAGE), _FREQUENCY_SHRINKAGE / max(scales[-1], 0.01) ** 2)

    def loss(weights: Array) -> tuple[float, Array]:
        logs = scipy.special.log_softmax(np.tensordot(weights.astype(np.float32), terms, 1) + prior, 1)
        errors = np.exp(logs)
        errors[rows, y] -= 1
        slope = terms.reshape(len(terms), -1) @ errors.ravel().astype(np.float32)
        total = shrinkage @ weights**2 - logs[rows, y].sum()
        return total / len(y), (2 * shrinkage * weights + slope) / len(y)

    bounds = [*[(0, None)] * (len(terms) - 1), (None, 0)]
    start = np.append(np.full(len(terms) - 1, 0.5), 0)
    weights = (scipy.optimize.minimize(loss, start, jac=True, bounds=bounds).x / scales).astype(np.float32)
    return Calibration(weights[:-1], weights[-1] * (frequency - frequency.mean()))
