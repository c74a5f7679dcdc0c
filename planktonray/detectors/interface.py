"""What every kind of detector is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from planktonray.detectors.projection import fit_projection
from planktonray.detectors.sample import Arrays, Part, TrainingSplit
from planktonray.detectors.settings import Settings
from planktonray.records import Array, TaskMap

# From (images, values) to (images, classes), where higher is more typical. A detector may also stack further such
# terms after its scores, as (terms, images, classes). Class probabilities are then fitted to all of them.
Scorer = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a detector has learned. It is only arrays, so that a stored bank holds no code."""

    classes: list[str]
    shared: Arrays
    per_class: list[Arrays] = field(default_factory=list)  # where classes are fitted one by one
    digests: list[str] = field(default_factory=list)  # of the vectors that each of those was fitted to


@dataclass(frozen=True, eq=False)
class FitTask:
    split: TrainingSplit
    tasks: TaskMap
    components: int
    projection_rows: Part | None = None  # if not the training rows
    parent: Fitted | None = None  # an earlier fit with these settings, which the detector may extend

    @cached_property
    def projection(self) -> Arrays:
        """The paper's PCA. It is fitted on first use, once for all the detectors of a sweep."""
        return fit_projection((self.projection_rows or self.split.train).x, self.components)


class Detector(Protocol):
    def fit(self, task: FitTask, grid: Sequence[Settings]) -> list[Fitted]:
        """One for each of `grid`, whose settings differ in contamination at most."""

    def scorer(self, fitted: Fitted) -> Scorer: ...
