"""The paper's four detectors.

scikit-learn fits them. Only arrays are kept, so a stored bank holds no code, and scoring is ours:
it gives scikit-learn's `decision_function`, which is higher for more typical images.
"""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from planktonray.detectors.interface import FitTask, Fitted, Scorer
from planktonray.detectors.projection import project
from planktonray.detectors.sample import Arrays
from planktonray.detectors.settings import Settings
from planktonray.errors import InputError
from planktonray.records import Array

_CACHE_VALUES = 2**18


@dataclass(frozen=True)
class OneClass:
    """A detector that projects the vectors, and then fits each class by itself."""

    # One class's projected vectors, contaminations and a seed, to its arrays for each contamination.
    fit_class: Callable[[Array, Sequence[float], int], list[Arrays]]
    score_classes: Callable[[Sequence[Arrays]], Scorer]

    def fit(self, task: FitTask, grid: Sequence[Settings]) -> list[Fitted]:
        """If the parent's classes have the images that they had, it is extended by the new classes alone."""
        x, y, classes = task.split.train.x, task.split.train.y, task.split.classes
        digests = [hashlib.sha256(x[y == index].tobytes()).hexdigest() for index in range(len(classes))]
        parent, kept = task.parent, {}
        if parent and set(zip(parent.classes, parent.digests, strict=True)) < set(zip(classes, digests, strict=True)):
            projection, kept = parent.shared, dict(zip(parent.classes, parent.per_class, strict=True))
        else:
            projection = task.projection
        z = project(projection, x)
        new = (z[y == index] for index, name in enumerate(classes) if name not in kept)
        fitted = iter(task.tasks(_fit_class, (self.fit_class, grid), new))
        by_class = [[kept[name]] if name in kept else next(fitted) for name in classes]
        return [Fitted(classes, projection, list(per_class), digests) for per_class in zip(*by_class, strict=True)]

    def scorer(self, fitted: Fitted) -> Scorer:
        score = self.score_classes(fitted.per_class)
        return lambda x: score(project(fitted.shared, x))


def _fit_class(shared: tuple[Callable[..., list[Arrays]], Sequence[Settings]], z: Array) -> list[Arrays]:
    fit, grid = shared
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return fit(z.astype(np.float64), [settings.contamination for settings in grid], grid[0].seed)
        except ValueError as error:
            raise InputError(f"{grid[0].detector} cannot be fitted to a class of {len(z)} images: {error}") from None


def _with_offsets(arrays: Arrays, training_scores: Array, contaminations: Sequence[float]) -> list[Arrays]:
    """Contamination only moves these detectors' zero, so one fit serves the whole grid."""
    return [arrays | {"offset": np.quantile(training_scores, [share])} for share in contaminations]


def _each_class(score: Callable[[Arrays, Array], Array]) -> Callable[[Sequence[Arrays]], Scorer]:
    return lambda detectors: lambda z: np.stack([score(one, z) - one["offset"] for one in detectors], 1)


def _fit_svm(z: Array, contaminations: Sequence[float], seed: int) -> list[Arrays]:
    from sklearn.svm import OneClassSVM

    gamma = 1 / (z.shape[1] * (z.var() or 1))
    svms = (OneClassSVM(nu=share, gamma=gamma).fit(z) for share in contaminations)
    return [
        {
            "support": svm.support_vectors_.astype(np.float32),
            "weights": svm.dual_coef_[0],
            "gamma": np.array([gamma]),
            "offset": svm.offset_,
            "unit": svm.dual_coef_.sum(1),  # decision values grow with the class's size, in step with this
        }
        for svm in svms
    ]


def _svm_scorer(detectors: Sequence[Arrays]) -> Scorer:
    """All classes' weighted kernels in one product and one exponential."""
    support, weights = (np.concatenate([one[name] for one in detectors]) for name in ("support", "weights"))
    sizes = [len(one["support"]) for one in detectors]
    gamma = np.repeat([one["gamma"][0] for one in detectors], sizes)[:, None]
    # This times [z, |z|^2, 1] is log(weight) - gamma |z - support|^2.
    constant = np.log(weights)[:, None] - gamma * (support**2).sum(1, keepdims=True)
    exponents = np.hstack([2 * gamma * support, -gamma, constant]).astype(np.float32)
    spans = list(pairwise(np.cumsum([0, *sizes]).tolist()))
    offsets = np.concatenate([one["offset"] for one in detectors]).astype(np.float32)
    step, ones = max(256, _CACHE_VALUES // len(support)), np.ones(max(sizes), np.float32)

    def score(z: Array) -> Array:
        scores = np.empty((len(detectors), len(z)), np.float32)
        for start in range(0, len(z), step):
            rows = z[start : start + step]
            lifted = np.ones((len(rows), z.shape[1] + 2), np.float32)
            lifted[:, :-2] = rows
            lifted[:, -2] = np.einsum("ij,ij->i", lifted[:, :-2], lifted[:, :-2])
            kernel = exponents @ lifted.T
            np.exp(kernel, out=kernel)
            for own, (first, last) in zip(scores[:, start : start + step], spans, strict=True):
                np.dot(ones[: last - first], kernel[first:last], out=own)
        return scores.T - offsets

    return score


def _fit_lof(z: Array, contaminations: Sequence[float], seed: int) -> list[Arrays]:
    from sklearn.neighbors import LocalOutlierFactor

    lof = LocalOutlierFactor(min(20, len(z) - 1), novelty=True).fit(z)
    distances, neighbours = lof.kneighbors()
    reach = distances[:, -1]
    density = 1 / (np.maximum(distances, reach[neighbours]).mean(1) + 1e-10)
    arrays = {"points": z, "reach": reach, "density": density, "k": np.array([lof.n_neighbors_])}
    return _with_offsets(arrays, lof.negative_outlier_factor_, contaminations)


def _lof_score(one: Arrays, z: Array) -> Array:
    z, points, k = z.astype(np.float64), one["points"], int(one["k"][0])
    squared = (z**2).sum(1)[:, None] + (points**2).sum(1) - 2 * z @ points.T
    neighbours = np.argpartition(squared, k - 1, axis=1)[:, :k]
    distances = np.sqrt(np.take_along_axis(squared, neighbours, 1).clip(0))
    return -one["density"][neighbours].mean(1) * (np.maximum(distances, one["reach"][neighbours]).mean(1) + 1e-10)


def _path_length(images: Any) -> Array:
    """Mean depth at which a random tree would isolate one of this many images."""
    n = np.maximum(images, 2).astype(float)
    return np.where(images > 2, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n, images - 1)


def _fit_forest(z: Array, contaminations: Sequence[float], seed: int) -> list[Arrays]:
    from sklearn.ensemble import IsolationForest

    forest = IsolationForest(random_state=seed).fit(z)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = [  # a leaf leads to itself
        root + np.where(tree.children_left < 0, np.arange(tree.node_count), [tree.children_left, tree.children_right])
        for root, tree in zip(roots, trees, strict=True)
    ]
    lengths = np.concatenate([tree.compute_node_depths() - 1 + _path_length(tree.n_node_samples) for tree in trees])
    arrays = {
        "roots": roots,
        "children": np.concatenate(children, 1).T.ravel(),
        "feature": np.concatenate([tree.feature for tree in trees]).clip(0),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "length": lengths / _path_length(np.array(forest.max_samples_)),
        "depth": np.array([max(tree.max_depth for tree in trees)]),
    }
    return _with_offsets(arrays, _forest_score(arrays, z), contaminations)


def _forest_score(one: Arrays, z: Array) -> Array:
    values, starts = z.astype(np.float32).ravel(), np.arange(len(z))[:, None] * z.shape[1]
    nodes = np.broadcast_to(one["roots"], (len(z), len(one["roots"])))
    for _ in range(one["depth"][0]):
        nodes = one["children"][2 * nodes + (values[starts + one["feature"][nodes]] > one["threshold"][nodes])]
    return -(2.0 ** -one["length"][nodes].mean(1))


def _fit_covariance(z: Array, contaminations: Sequence[float], seed: int) -> list[Arrays]:
    from sklearn.covariance import EllipticEnvelope

    envelope = EllipticEnvelope(random_state=seed).fit(z)
    arrays = {"location": envelope.location_, "precision": envelope.get_precision()}
    return _with_offsets(arrays, -envelope.dist_, contaminations)


def _covariance_score(one: Arrays, z: Array) -> Array:
    centred = z - one["location"]
    return -np.einsum("ij,ij->i", centred @ one["precision"], centred)


SVM = OneClass(_fit_svm, _svm_scorer)
LOF = OneClass(_fit_lof, _each_class(_lof_score))
FOREST = OneClass(_fit_forest, _each_class(_forest_score))
COVARIANCE = OneClass(_fit_covariance, _each_class(_covariance_score))
