"""A space in which neighbours are of one kind more often than among the vectors themselves."""

import numpy as np

from planktonray.arrays import nearest_rows, unit_rows
from planktonray.detectors.projection import fit_projection, principal_axes, project
from planktonray.detectors.sample import Arrays
from planktonray.records import Array

DIMENSIONS = 128
_AXES, _NEIGHBOURS, _SHRINKAGE = 256, 3, 0.1
_IMAGES_PER_AXIS, _MOST_VALUES = 8, 2**24


def fit_metric(x: Array) -> Arrays:
    """Directions in which near neighbours differ, such as orientation, say little about kinship. They are shrunk."""
    projection, z, _ = _projected(x, _AXES)
    rough = unit_rows(z / np.sqrt(z.std(0) + 1e-9))
    differences = (z[:, None] - z[nearest_rows(rough, rough, _NEIGHBOURS + 1)[1]]).reshape(-1, z.shape[1])
    return _discriminant(projection, differences, z)


def refit_metric(x: Array, clusters: Array) -> Arrays:
    """The same with whole clusters in the place of neighbours."""
    projection, z, step = _projected(x, 2 * _AXES)
    numbers = np.unique(clusters[::step], return_inverse=True)[1]
    means = np.stack([z[numbers == number].mean(0) for number in range(numbers.max() + 1)])
    return _discriminant(projection, z - means[numbers], means)


def _projected(x: Array, axes: int) -> tuple[Arrays, Array, int]:
    step = -(-x.size // max(_MOST_VALUES * axes // _AXES, 1000 * x.shape[1]))
    x = x[::step].astype(np.float32)
    projection = fit_projection(x, min(axes, max(16, len(x) // _IMAGES_PER_AXIS)))
    return projection, project(projection, x), step


def _discriminant(projection: Arrays, within: Array, between: Array) -> Arrays:
    variances, axes = np.linalg.eigh(within.T @ within)
    whiten = axes / np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean() + 1e-9)
    kept = projection["axes"] @ whiten @ principal_axes(between @ whiten, DIMENSIONS)
    return projection | {"axes": np.pad(kept, ((0, 0), (0, DIMENSIONS - kept.shape[1]))).astype(np.float32)}


def embed(metric: Arrays, x: Array) -> Array:
    """In float64, so that rounding does not make a row depend on the others."""
    parts = np.array_split(x, x.size // _MOST_VALUES + 1)
    return np.concatenate([project(metric, part.astype(np.float64)).astype(np.float32) for part in parts])
