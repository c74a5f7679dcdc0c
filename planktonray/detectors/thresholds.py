"""Where a bank draws the line: for monitoring, or where sensitivity equals specificity."""

import numpy as np

from planktonray.records import Array

_FOLDS, _LOOSENESS_IMAGES = 10, 100
_PRIOR_IMAGES = 20  # how many images the pooled estimate is worth beside a class's own
_TAIL_IMAGES = 5  # likewise, counted in images beyond the threshold


def typical(scores: Array) -> tuple[float, float]:
    """The median, and the distance down to the 16th percentile: one deviation on the side that matters."""
    low, median = np.quantile(scores, [0.16, 0.5])
    return float(median), float(median - low) or float(scores.std()) or max(abs(float(median)) * 0.05, 1e-3)


def monitoring_thresholds(nearest: Array, scores: Array, classes: int, accept: float) -> tuple[Array, Array]:
    """Each class's threshold and spread, from the best class and score of held-out known images.

    An image answers to its best class alone. A loose class therefore cannot take in what a tight one has
    rejected, and its own threshold is set only by the images that it wins.
    """
    # Thresholds flatter the images that they were set on, so the share is checked on folds that they were not.
    margins = np.empty(len(scores))
    folds = np.arange(len(scores)) % _FOLDS
    for fold in np.unique(folds):
        out = folds == fold
        seen = ~out if len(scores) > 2 else np.ones_like(out)
        cuts, spreads = _class_thresholds(nearest[seen], scores[seen], classes, accept)
        margins[out] = (scores[out] - cuts[nearest[out]]) / spreads[nearest[out]]
    cuts, spreads = _class_thresholds(nearest, scores, classes, accept)
    return cuts + _cut(margins, accept) * spreads, spreads


def _class_thresholds(nearest: Array, scores: Array, classes: int, accept: float) -> tuple[Array, Array]:
    """A class with few images leans on what all classes share."""
    groups = [scores[nearest == index] for index in range(classes)]
    counts = np.array([len(group) for group in groups])
    own = counts / (counts + _PRIOR_IMAGES)
    median, _ = typical(scores)
    medians = np.array([np.median(group) if len(group) else median for group in groups])
    medians += (median - medians) / (1 + counts)
    _, pooled = typical(scores - medians[nearest])
    spreads = own * [typical(group)[1] if len(group) > 2 else pooled for group in groups] + (1 - own) * pooled
    standard = (scores - medians[nearest]) / spreads[nearest]

    beyond = counts * (1 - accept)
    own = beyond / (beyond + _TAIL_IMAGES)
    cuts = [_cut(standard[nearest == index], accept) if counts[index] else 0 for index in range(classes)]
    cuts = own * cuts + (1 - own) * _cut(standard, accept)
    # A loose class's own threshold lets much novelty in, so it has to earn that threshold with images.
    own = counts / (counts + _LOOSENESS_IMAGES)
    return own * (medians + cuts * spreads) + (1 - own) * _cut(scores, accept), spreads


def _cut(scores: Array, accept: float) -> float:
    """The value that a new image exceeds with chance `accept`."""
    if (len(scores) + 1) * (1 - accept) >= 1:
        return float(np.quantile(scores, 1 - accept, method="weibull"))
    # Too few images to see so far into the tail: extend it as an exponential one.
    return float(scores.min() + np.log((len(scores) + 1) * (1 - accept)))


def balanced_threshold(
    known: Array, known_weights: Array, unknown: Array, unknown_weights: Array
) -> tuple[float, float]:
    """The threshold at which sensitivity is nearest to specificity, searched exactly, and their mean there.

    `known` are scores with the weight that each adds to sensitivity if accepted; `unknown` likewise to
    specificity if rejected.
    """
    values = np.unique(np.concatenate([known, unknown])).astype(float)
    candidates = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, np.nextafter(values[-1:], np.inf)])

    def below(scores: Array, weights: Array) -> Array:
        order = np.argsort(scores)
        return np.concatenate([[0], np.cumsum(weights[order])])[np.searchsorted(scores[order], candidates)]

    sensitivity, specificity = (
        known_weights.sum() - below(known, known_weights),
        below(unknown, unknown_weights),
    )
    best = np.lexsort((-(sensitivity + specificity), np.abs(sensitivity - specificity).round(12)))[0]
    return float(candidates[best]), float(sensitivity[best] + specificity[best]) / 2
