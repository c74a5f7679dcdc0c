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
    x = x[:: -(-x.size // max(_MOST_VALUES, 1000 * x.shape[1]))].astype(np.float32)
    projection = fit_projection(x, min(_AXES, max(16, len(x) // _IMAGES_PER_AXIS)))
    z = project(projection, x)
    rough = unit_rows(z / np.sqrt(z.std(0) + 1e-9))
    differences = (z[:, None] - z[nearest_rows(rough, rough, _NEIGHBOURS + 1)[1]]).reshape(-1, z.shape[1])
    variances, axes = np.linalg.eigh(differences.T @ differences)
    whiten = axes / np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean() + 1e-9)
    kept = projection["axes"] @ whiten @ principal_axes(z @ whiten, DIMENSIONS)
    return projection | {"axes": np.pad(kept, ((0, 0), (0, DIMENSIONS - kept.shape[1]))).astype(np.float32)}


def embed(metric: Arrays, x: Array) -> Array:
    """In float64, so that rounding does not make a row depend on the others."""
    parts = np.array_split(x, x.size // _MOST_VALUES + 1)
    return np.concatenate([project(metric, part.astype(np.float64)).astype(np.float32) for part in parts])
