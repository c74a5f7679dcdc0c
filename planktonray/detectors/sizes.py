"""The size and elongation of each class's images, which the vectors mostly leave out."""

from dataclasses import dataclass

import numpy as np

from planktonray.records import Array

_PRIOR_IMAGES = 5  # a small class's spread leans on the usual one
_LEAST_SPREAD = 0.1  # in natural logs; instruments differ by about this much in scale
_FREEDOM = 8  # of the t distribution, whose tails forgive a chain or a fragment
_FREE_BELOW, _FREE_ABOVE = 1.0, 2.0  # deviations. Small images show little, so they pass for anything more easily.
_PENALTY = 0.35  # in spreads of the score, for each squared deviation beyond those
_RESIZED_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class SizeModel:
    means: Array  # (classes, 2): of the log side of a square of equal area, and the log elongation
    spreads: Array
    resized: Array  # whether a class's images were brought to one size, so that theirs says nothing
    unit: Array  # the spread of the detector's scores

    def deviations(self, sizes: Array, classes: Array) -> Array:
        """(images, 2), each from its class. 0 where nothing is known."""
        deviations = (_logs(sizes) - self.means[classes]) / self.spreads[classes]
        return np.where(self.resized[classes, None], 0, np.nan_to_num(deviations)).astype(np.float32)

    def penalty(self, sizes: Array, classes: Array) -> Array:
        """What to take off each image's score for its class."""
        side, elongation = self.deviations(sizes, classes).T
        excess = (-side - _FREE_BELOW, side - _FREE_ABOVE, np.abs(elongation) - _FREE_ABOVE)
        return self.unit * _PENALTY * sum(part.clip(0) ** 2 for part in excess)

    def log_likelihoods(self, sizes: Array) -> Array:
        """(images, classes). If any class was resized, size would tell labelled sets apart and not organisms."""
        if self.resized.any():
            return np.zeros((len(sizes), len(self.means)), np.float32)
        side, elongation = (
            1 + ((values[:, None] - means) / (spreads * _FREEDOM**0.5)) ** 2
            for values, means, spreads in zip(_logs(sizes).T, self.means.T.copy(), self.spreads.T, strict=True)
        )
        logs = -(_FREEDOM + 1) / 2 * np.log(side * elongation) - np.log(self.spreads).sum(1)
        logs[~np.isfinite(logs[:, 0])] = 0
        return logs


def fit_sizes(sizes: Array, y: Array, unit: float) -> SizeModel:
    """`sizes` are widths and heights, or NaN."""
    groups = [sizes[(y == index) & ~np.isnan(sizes[:, 0])] for index in range(y.max() + 1)]
    resized = np.array([len(group) < 2 or _share_one_side(group) for group in groups])
    logs = [_logs(group) if len(group) else np.zeros((1, 2), np.float32) for group in groups]
    variances, counts = np.stack([one.var(0) for one in logs]), np.array([[len(one)] for one in logs])
    usual = np.median(variances[~resized], 0) if not resized.all() else 0
    spreads = np.sqrt((counts * variances + _PRIOR_IMAGES * usual) / (counts - 1 + _PRIOR_IMAGES) + _LEAST_SPREAD**2)
    means = np.stack([one.mean(0) for one in logs])
    return SizeModel(means, spreads.astype(np.float32), resized, np.array([unit], np.float32))


def _logs(sizes: Array) -> Array:
    width, height = np.log(sizes, dtype=np.float32).T
    return np.stack([(width + height) / 2, np.abs(width - height)], 1)


def _share_one_side(sizes: Array) -> bool:
    sides = (*sizes.T, sizes.max(1), sizes.min(1))
    return any(np.unique(side, return_counts=True)[1].max() >= _RESIZED_SHARE * len(side) for side in sides)
