"""`linear-svm`: each class against the rest, posteriors by regression, and their mean over feature sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy

from planktonray.arrays import split_groups
from planktonray.detectors.interface import FitTask, Fitted, Scorer
from planktonray.detectors.projection import spread
from planktonray.detectors.sample import Arrays
from planktonray.detectors.settings import Settings
from planktonray.detectors.whitening import class_weights, to_sphere
from planktonray.errors import InputError
from planktonray.records import Array, TaskMap

COST, FOLDS = 2.0, 4
_RELAXATION = 1.7
_TASK_CLASSES = 12


def fit(task: FitTask, grid: Sequence[Settings]) -> list[Fitted]:
    train = task.split.train
    y, sample = train.y, train.sample
    if not y.max():
        raise InputError("linear-svm needs two classes or more.")
    folds = np.empty(len(y), int)
    order = np.random.default_rng(grid[0].seed).permutation(len(y))
    folds[order[np.argsort(y[order], kind="stable")]] = np.arange(len(y)) % FOLDS
    edges = np.cumsum([0, *(sample.widths or sample.x.shape[1:])])
    arrays = {"edges": edges}
    for number, (start, end) in enumerate(pairwise(edges)):
        x = sample.x[train.rows, start:end].astype(np.float32)
        arrays |= {f"{number}.{name}": array for name, array in _fit_set(x, y, folds, task.tasks).items()}
    return [Fitted(task.split.classes, arrays)] * len(grid)


def _fit_set(x: Array, y: Array, folds: Array, tasks: TaskMap) -> Arrays:
    deviation = spread(x)
    # Halfway to standardising: rare codes of a histogram must not be blown up into noise.
    arrays = {"centre": x.mean(0), "spread": deviation + deviation.mean()}
    x = to_sphere(arrays, x)
    weights, classes = class_weights(y), np.arange(y.max() + 1)
    groups = np.array_split(classes, -(-len(classes) // _TASK_CLASSES))
    duals = np.concatenate([*tasks(_solve_classes, (_system(x), y, folds, COST * weights), groups)], 2)
    planes = np.concatenate([x.T @ duals.reshape(len(x), -1), duals.sum(0).reshape(1, -1)])
    planes = planes.reshape(len(planes), FOLDS + 1, -1)
    held_out = np.empty((len(x), len(classes)), np.float32)
    for fold in range(FOLDS):
        held_out[folds == fold] = x[folds == fold] @ planes[:-1, fold] + planes[-1, fold]
    return arrays | {"planes": planes[:, FOLDS].copy(), "regression": _regress(held_out, y, weights)}


@dataclass(frozen=True, eq=False)
class System:
    """Solves (x x' + 1 + rho I) b = v, through the smaller of the two Gram matrices."""

    inverse: Array
    x: Array | None
    rho: float

    def solve(self, v: Array) -> Array:
        return self.inverse @ v if self.x is None else (v - self.x @ (self.inverse @ (self.x.T @ v))) / self.rho


def _system(x: Array) -> System:
    tall = np.column_stack([x, np.ones(len(x), np.float32)]) if len(x) > 2 * x.shape[1] else None
    gram = x @ x.T if tall is None else tall.T @ tall
    if tall is None:
        gram += 1  # the intercept
    rho = 0.2 * (len(x) / COST) ** 0.5  # near the geometric mean of the dual problem's extreme curvatures
    gram[np.diag_indices(len(gram))] += rho
    return System(scipy.linalg.inv(gram.T, overwrite_a=True, assume_a="pos"), tall, rho)


def _solve_classes(shared: tuple[System, Array, Array, Array], classes: Array) -> Array:
    """(images, FOLDS + 1, classes) signed duals of squared-hinge SVMs: without each fold, and with all images.

    ADMM lets every class and fold share one inverse, so all advance together by matrix products.
    """
    system, y, folds, costs = shared
    signs = np.tile(np.where(y[:, None] == classes, 1, -1).astype(np.float32), FOLDS + 1)
    taking_part = np.repeat(folds[:, None] != np.arange(FOLDS + 1), len(classes), 1)
    shrink = signs * taking_part * (system.rho / (system.rho + 0.5 / costs))[:, None].astype(np.float32)
    duals, scaled_dual = np.zeros_like(signs), np.zeros_like(signs)
    for _ in range(20 + round(1.5 * (len(y) * COST) ** 0.5)):  # the steps needed grow with the root of the condition
        free = system.solve(signs + system.rho * (duals - scaled_dual))
        scaled_dual += _RELAXATION * free + (1 - _RELAXATION) * duals
        duals = (scaled_dual * signs).clip(0) * shrink
        scaled_dual -= duals
    return free.reshape(len(y), FOLDS + 1, -1)


def _regress(outputs: Array, y: Array, weights: Array) -> Array:
    """Linear regression of class membership on SVM outputs, as in the paper. The last row is the intercept."""
    design = np.column_stack([outputs, np.ones(len(y))])
    weighted = design.T * weights
    ridge = np.eye(design.shape[1]) * 1e-3 * len(y)
    return np.linalg.solve(weighted @ design + ridge, weighted @ np.eye(outputs.shape[1])[y]).astype(np.float32)


def _posteriors(arrays: Arrays, x: Array) -> Array:
    outputs = to_sphere(arrays, x.copy()) @ arrays["planes"][:-1] + arrays["planes"][-1]
    raw = outputs @ arrays["regression"][:-1] + arrays["regression"][-1]
    # A soft floor keeps the order of the unlikely classes.
    raw = np.logaddexp(0, raw.astype(np.float64) / 0.03)
    return raw / raw.sum(1, keepdims=True)


def scorer(fitted: Fitted) -> Scorer:
    """The scores are posteriors."""
    sets = split_groups(fitted.shared, ".")
    spans = list(pairwise(fitted.shared["edges"]))

    def score(x: Array) -> Array:
        each = [_posteriors(sets[str(number)], x[:, start:end]) for number, (start, end) in enumerate(spans)]
        mean = np.mean(each, 0).astype(np.float32)
        return np.stack([mean, np.log(mean + 1e-4)])

    return score
