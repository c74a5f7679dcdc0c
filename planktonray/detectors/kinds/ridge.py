"""`ridge`, the default detector. docs/detectors.md gives the reason for each term of its score."""

from collections.abc import Sequence

import numpy as np

from planktonray.arrays import squared_distances, squared_lengths, unit_rows
from planktonray.detectors.interface import FitTask, Fitted, Scorer
from planktonray.detectors.kernel import fit_regression, regressor
from planktonray.detectors.projection import principal_axes, standardise
from planktonray.detectors.sample import Arrays
from planktonray.detectors.settings import Settings
from planktonray.detectors.whitening import class_means, fit_whitening, whiten
from planktonray.int8_products import WIDEST, RoundedProduct, plain_product
from planktonray.records import Array

COMPONENTS, SHRINKAGE = 384, 0.2
COSINE_SHARE, DISTANCE_SHARE, SPAN_SHARE = 0.2, 0.3, 0.4
_SPAN_FLOOR = 4  # with few classes the span is small, and a distance near 0 means nothing
_SOFT_FLOOR, _LEAST_PROBABILITY = 0.02, 0.001
_FEWEST_TO_ROUND = 1000  # training images; from here on the large products are worth doing in 8 bits


def fit(task: FitTask, grid: Sequence[Settings]) -> list[Fitted]:
    x, y = task.split.train.x, task.split.train.y
    arrays = fit_whitening(x, y, COMPONENTS, SHRINKAGE)
    z, length = _on_sphere(arrays, x @ arrays["axes"])
    arrays["rounded"] = np.array([len(x) >= _FEWEST_TO_ROUND and x.shape[1] <= WIDEST])
    del x
    arrays |= _fit_span(z * np.sqrt(length)[:, None], y)
    arrays |= fit_regression(z, y, grid[0].seed)
    # A single class has no direction, and distance alone decides.
    kernel_share, cosine_share = (1 - COSINE_SHARE, COSINE_SHARE) if y.max() > 0 else (0.0, 0.0)
    arrays |= {
        "weights": kernel_share * arrays["weights"],
        "means": cosine_share * unit_rows(class_means(z, y)),
        "distance_share": np.array([DISTANCE_SHARE], np.float32),
    }
    return [Fitted(task.split.classes, arrays)] * len(grid)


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
    times = RoundedProduct if arrays.get("rounded", False) else plain_product
    project, regress = times(arrays["axes"]), regressor(arrays, times)
    compare, classes = times(np.hstack([arrays["means"].T, arrays["span"]])), len(arrays["means"])

    def score(x: Array) -> Array:
        x = standardise(arrays, x)
        length, projected = squared_lengths(x), project(x)
        projected /= np.sqrt(length).clip(1e-12)[:, None]
        z, whitened_length = _on_sphere(arrays, projected)
        regression = regress(z)
        cosine, in_span = np.split(compare(z), [classes], 1)
        from_all = arrays["distance_share"] * np.log1p(length * whitened_length)[:, None]
        in_span = in_span * np.sqrt(whitened_length)[:, None]
        squared = squared_distances(in_span, arrays["span_means"]).clip(0)
        scores = regression + cosine - from_all - arrays["span_share"] * np.log(squared + _SPAN_FLOOR)
        # The regression estimates a probability, but can fall below 0.
        log_regression = np.log((regression + np.sqrt(regression**2 + _SOFT_FLOOR**2)) / 2 + _LEAST_PROBABILITY)
        return np.stack([scores, log_regression, cosine, -squared])

    return score


def _on_sphere(arrays: Arrays, projected: Array) -> tuple[Array, Array]:
    """Whitened rows scaled to length 1, and their squared lengths before that."""
    z, outside = whiten(arrays, projected)
    length = squared_lengths(z) + outside
    z /= np.sqrt(length).clip(1e-12)[:, None]
    return z, length
