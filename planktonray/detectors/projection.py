"""The paper's projection: min-max, standardise, PCA."""

import numpy as np
import scipy

from planktonray.detectors.sample import Arrays
from planktonray.records import Array

_EXACT_UP_TO = 4096


def principal_axes(x: Array, count: int) -> Array:
    """(values, count) directions of greatest second moment; fewer if `x` spans fewer."""
    count = min(count, *x.shape)
    if min(x.shape) > _EXACT_UP_TO:
        from sklearn.utils.extmath import randomized_svd

        return randomized_svd(x, count, random_state=0)[2].T
    wide = x.shape[1] > len(x)
    moments = x @ x.T if wide else x.T @ x
    values, vectors = (part[..., ::-1][..., :count] for part in scipy.linalg.eigh(moments, driver="evd"))
    spanned = max(1, int((values > values[0] * 1e-6).sum()))
    values, vectors = np.maximum(values[:spanned], 1e-12), vectors[:, :spanned]
    return np.ascontiguousarray(x.T @ (vectors / np.sqrt(values)) if wide else vectors)


def spread(x: Array) -> Array:
    deviation = x.std(0)
    return np.where(deviation > 1e-6 * (deviation.mean() or 1), deviation, deviation.mean() or 1)


def fit_projection(x: Array, components: int) -> Arrays:
    # Min-max is affine in each value, so standardising after it equals standardising alone.
    projection = {"centre": x.mean(0), "spread": spread(x)}
    if components:
        projection["axes"] = principal_axes(project(projection, x), components)
    return projection


def standardise(scaling: Arrays, x: Array, in_place: bool = False) -> Array:
    """By the `centre` and `spread` of each value."""
    x = np.subtract(x, scaling["centre"], out=x if in_place else None)
    x /= scaling["spread"]
    return x


def project(projection: Arrays, x: Array) -> Array:
    standard = standardise(projection, x)
    return standard @ projection["axes"] if "axes" in projection else standard
