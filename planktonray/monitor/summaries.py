"""What the rules on vectors need to know of one instrument's day."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from planktonray.records import Array

LOW_MARGIN = 1.5  # score; an unknown organism is often accepted, but seldom by much


@dataclass(frozen=True, eq=False)
class DaySummary:
    day: date
    counts: Array  # for each class: images nearest to it
    sampled: Array  # how many of its accepted images are behind the next two
    scatter: Array  # their summed squared distance from their mean
    means: Array
    low_margin_ids: list[str]  # a sample of the anomalies and the barely accepted images, in random order
    low_margin_classes: Array
    low_margin_scores: Array
    vectors: Array


def class_moments(vectors: Array, classes: Array, count: int) -> tuple[Array, Array, Array]:
    """The `sampled`, `scatter` and `means` of a summary."""
    sampled = np.bincount(classes, minlength=count)
    means = np.zeros((count, vectors.shape[1]), np.float32)
    np.add.at(means, classes, vectors)
    means /= sampled.clip(1)[:, None]
    return sampled, np.bincount(classes, ((vectors - means[classes]) ** 2).sum(1), count), means
