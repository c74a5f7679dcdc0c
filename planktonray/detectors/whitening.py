"""A space in which the variation inside a class is the same in every direction."""

import numpy as np
import scipy

from planktonray.arrays import squared_lengths, unit_rows
from planktonray.detectors.projection import principal_axes, spread, standardise
from planktonray.detectors.sample import Arrays
from planktonray.records import Array

_PCA_ROWS = 20_000


def to_sphere(scaling: Arrays, x: Array) -> Array:
    """Standardised rows of length 1, in place."""
    return unit_rows(standardise(scaling, x, in_place=True), in_place=True)


def class_means(z: Array, y: Array) -> Array:
    return np.stack([z[y == index].mean(0) for index in range(y.max() + 1)])


def class_weights(y: Array) -> Array:
    """For each row, with mean 1. A large class counts for more than a small one, but far from in proportion."""
    counts = np.bincount(y)
    weights = np.minimum(np.median(counts) / counts, 5)[y]
    return (weights / weights.mean()).astype(np.float32)


def fit_whitening(x: Array, y: Array, components: int, shrinkage: float) -> Arrays:
    """What lies outside the leading `components` is kept as one number, its length.

    `x` is standardised and scaled to unit rows in place.
    """
    scaling = {"centre": class_means(x, y).mean(0), "spread": spread(x)}
    to_sphere(scaling, x)
    axes = principal_axes(x[:: -(-len(x) // _PCA_ROWS)], components)
    z = x @ axes
    outside = float(np.mean(1 - squared_lengths(z)).clip(0))
    z -= class_means(z, y)[y]
    z *= np.sqrt(class_weights(y))[:, None]
    within = (z.T @ z).astype(np.float64) / len(z)
    shrinkage = max(shrinkage, min(0.9, axes.shape[1] / (4 * len(z))))  # few images support less
    floor = shrinkage * (np.trace(within) + outside) / x.shape[1] + 1e-9
    variances, directions = scipy.linalg.eigh(within, driver="evd")
    outside_variance = outside / max(1, x.shape[1] - len(within))
    return scaling | {
        "axes": (axes @ directions).astype(np.float32),
        "gains": (((1 - shrinkage) * variances.clip(0) + floor) ** -0.5).astype(np.float32),
        "outside_gain": np.array([1 / ((1 - shrinkage) * outside_variance + floor)], np.float32),
    }


def whiten(whitening: Arrays, z: Array) -> tuple[Array, Array]:
    """From unit rows' products with `axes`, in place: their whitened components, and the rest's squared length."""
    outside = (1 - squared_lengths(z)).clip(0) * whitening["outside_gain"]
    z *= whitening["gains"]
    return z, outside
