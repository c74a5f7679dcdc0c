"""What a tuning learns from, for how long, and how far it has come. Importing this does not import torch."""

from dataclasses import dataclass

import numpy as np

from planktonray import defaults
from planktonray.records import Array

SMALLEST_BATCH = 16  # of one worker


@dataclass(frozen=True, eq=False)
class FinetuneConfig:
    y: Array  # each image's class
    held: Array  # whether it only validates
    epochs: float | None = None
    minutes: float = defaults.TUNE_MINUTES
    seed: int = defaults.SEED

    @property
    def images(self) -> int:
        return int((~self.held).sum())

    @property
    def views(self) -> int:
        """Images to show: 68 epochs of 300 images, 35 of 2,000, and 4 of a million."""
        return round(self.images * (self.epochs or min(100, 35 * (self.images / 2000) ** -0.35)))

    @property
    def batch(self) -> int:
        """Of all workers together, so that their number does not change the schedule."""
        return 64 * max(1, round((self.views / 200_000) ** 0.5))


@dataclass
class Progress:
    done: float = 0  # of the schedule, from 0 to 1
    steps: int = 0
    views: int = 0
    seconds: float = 0
    checks: int = 0
    worse: int = 0  # checks in a row that were clearly worse than the kept weights
    accuracy: float | None = None  # of the kept weights, on the validation images
    ended: str = "schedule"  # or "time" or "validation"


def balancing_chances(y: Array) -> Array:
    """A class's chance grows with the root of its size: small ones are seen often, and large ones are not wasted."""
    weights = np.bincount(y)[y] ** -0.5
    return weights / weights.sum()
