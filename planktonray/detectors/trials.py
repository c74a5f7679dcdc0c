"""Banks fitted with and without classes, and what they make of the held-out images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from planktonray.detectors.bank import calibrate
from planktonray.detectors.model import JOINT, fit_models
from planktonray.detectors.projection import fit_projection
from planktonray.detectors.sample import TRAIN, Sample, lesson
from planktonray.detectors.settings import Settings
from planktonray.detectors.thresholds import typical
from planktonray.errors import InputError
from planktonray.records import Array, serial_map

MOST_FOLDS = 24


@dataclass(frozen=True)
class Trial:
    grid: tuple[Settings, ...]  # which share a projection
    years: tuple[int, ...] | None = None
    withheld: tuple[int, ...] = ()  # classes that no bank of this evaluation sees
    left_out: tuple[int, ...] = ()  # classes that this one does not see either
    refit_projection: bool = False  # the paper's detectors keep their PCA, as in the paper, unless this is set


@dataclass(frozen=True, eq=False)
class Outcome:
    """For every validation and test image, in the sample's order."""

    left_out: tuple[int, ...]
    class_ids: Array
    nearest: Array  # index into the sample's classes
    score: Array  # on the scale that the balanced threshold is searched on
    margin: Array  # at the monitoring thresholds
    zero: float  # a score of s is `zero + s * unit` on the model's scale
    unit: float


def with_folds(trial: Trial, sample: Sample, folds: int) -> list[Trial]:
    """The trial itself, then one for each fold of those classes that can stand in for unknown ones."""
    class_ids = lesson(sample, trial.years, trial.withheld).class_ids.tolist()
    untaught = [index for index in class_ids if index not in sample.taught]
    count, fewest = min(folds, len(untaught)), max(settings.fewest_classes for settings in trial.grid)

    def leaves_a_bank(left_out: tuple[int, ...]) -> bool:
        return lesson(sample, trial.years, (*trial.withheld, *left_out)).makes_a_bank(fewest)

    groups = filter(leaves_a_bank, (tuple(untaught[fold::count]) for fold in range(count)))
    return [trial, *(replace(trial, left_out=group) for group in groups)]


def run_trial(sample: Sample, trial: Trial) -> list[Outcome]:
    taught = lesson(sample, trial.years, (*trial.withheld, *trial.left_out))
    projection = None
    if not trial.refit_projection and any(settings.detector not in JOINT for settings in trial.grid):
        projection = fit_projection(lesson(sample, trial.years, trial.withheld).train.x, trial.grid[0].components)
    held_out = sample.x[sample.split != TRAIN]
    outcomes = []
    for settings, model in zip(trial.grid, fit_models(taught, trial.grid, serial_map, projection), strict=True):
        bank = calibrate(model, taught, settings.accept)
        nearest, scores = model.nearest(held_out)
        # A joint detector's scale moves with its set of classes, so each bank is put on its own footing.
        zero, unit = typical(model.nearest(taught.val.x)[1]) if settings.detector in JOINT else (0.0, 1.0)
        margin = bank.margin(nearest, scores)
        outcomes.append(
            Outcome(
                trial.left_out,
                taught.class_ids,
                taught.class_ids[nearest],
                (scores - zero) / unit,
                margin,
                zero,
                unit,
            )
        )
    return outcomes


def class_indices(classes: Sequence[str], names: Collection[str]) -> tuple[int, ...]:
    known = {name.lower(): index for index, name in enumerate(classes)}
    if missing := [name for name in names if name.lower() not in known]:
        raise InputError(f"No labelled class is named {', '.join(missing)}.")
    return tuple(known[name.lower()] for name in names)


def unknown_scores(outcomes: Sequence[Outcome], y: Array, field: str) -> Array:
    """Each image's `field` under a bank that was built without its class; NaN where there is none."""
    values = np.where(np.isin(y, outcomes[0].class_ids), np.nan, getattr(outcomes[0], field))
    for outcome in outcomes[1:]:
        values = np.where(np.isin(y, outcome.left_out), getattr(outcome, field), values)
    return values
