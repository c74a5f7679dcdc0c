"""An inverted index for cosine search: vectors as short codes, filed by their nearest centroid."""

import numpy as np

from planktonray.arrays import quantised, squared_distances, unit_rows
from planktonray.detectors.projection import principal_axes
from planktonray.detectors.sample import Arrays
from planktonray.records import Array

_AXES, _CELLS, _PROBED = 256, 512, 16
_IMAGES_PER_CELL = 40


def fit_index(x: Array) -> Arrays:
    from sklearn.cluster import KMeans

    x = unit_rows(x)
    x -= (mean := x.mean(0))
    axes = principal_axes(x, _AXES).astype(np.float32)
    means = KMeans(
        max(1, min(_CELLS, len(x) // _IMAGES_PER_CELL)), init="random", n_init=1, max_iter=15, random_state=0
    )
    return {"mean": mean, "axes": axes, "centroids": means.fit(x @ axes).cluster_centers_}


def encode(index: Arrays, x: Array) -> tuple[Array, Array, Array, Array]:
    """Each vector's cell, its code, the code's factor, and its product with the mean."""
    x = unit_rows(x)
    z = x @ index["axes"] - index["mean"] @ index["axes"]
    return squared_distances(z, index["centroids"]).argmin(1), *quantised(z), x @ index["mean"]


def cells_near(index: Arrays, queries: Array, widening: int = 1) -> set[int]:
    distances = squared_distances((queries - index["mean"]) @ index["axes"], index["centroids"])
    return set(distances.argsort(1)[:, : _PROBED * widening].ravel().tolist())


def cosines(index: Arrays, queries: Array, codes: Array, factors: Array, along_mean: Array) -> Array:
    """(codes, queries), for queries of length 1. Only what both have outside the axes is lost."""
    centred = queries - index["mean"]
    inside = codes.astype(np.float32) @ (centred @ index["axes"]).T
    return inside * factors[:, None] + along_mean[:, None] + centred @ index["mean"]
