"""What the morphology rule needs to know of one site's day."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from planktonray.records import Array


@dataclass(frozen=True, eq=False)
class DaySummary:
    day: date
    sampled: Array  # for each class: how many of its accepted images are behind the next two
    scatter: Array  # their summed squared distance from their mean
    means: Array


def class_moments(vectors: Array, classes: Array, count: int) -> tuple[Array, Array, Array]:
    """The `sampled`, `scatter` and `means` of a summary."""
    sampled = np.bincount(classes, minlength=count)
    means = np.zeros((count, vectors.shape[1]), np.float32)
    np.add.at(means, classes, vectors)
    means /= sampled.clip(1)[:, None]
    return sampled, np.bincount(classes, ((vectors - means[classes]) ** 2).sum(1), count), means
