"""Banks fitted with and without classes, and what they make of the held-out images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from planktonray.detectors.bank import set_thresholds
from planktonray.detectors.model import fit_models
from planktonray.detectors.sample import TRAIN, Sample, training_split
from planktonray.detectors.settings import Settings
from planktonray.detectors.thresholds import typical
from planktonray.errors import InputError
from planktonray.records import Array, class_key, serial_map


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
    class_ids = training_split(sample, trial.years, trial.withheld).class_ids.tolist()
    untuned = [index for index in class_ids if index not in sample.tuned_classes]
    count, fewest = min(folds, len(untuned)), max(settings.kind.fewest_classes for settings in trial.grid)

    def leaves_a_bank(left_out: tuple[int, ...]) -> bool:
        return training_split(sample, trial.years, (*trial.withheld, *left_out)).makes_a_bank(fewest)

    groups = filter(leaves_a_bank, (tuple(untuned[fold::count]) for fold in range(count)))
    return [trial, *(replace(trial, left_out=group) for group in groups)]


def run_trial(sample: Sample, trial: Trial) -> list[Outcome]:
    split = training_split(sample, trial.years, (*trial.withheld, *trial.left_out))
    projection_rows = None if trial.refit_projection else training_split(sample, trial.years, trial.withheld).train
    held_out = sample.split != TRAIN
    outcomes = []
    for settings, model in zip(trial.grid, fit_models(split, trial.grid, serial_map, projection_rows), strict=True):
        found = set_thresholds(model, split, settings.accept).predict(sample.x[held_out], sample.sizes_of(held_out))
        # Where the scale moves with the set of classes, each bank is put on its own footing.
        validating = np.isin(np.flatnonzero(held_out), split.val.rows)
        zero, unit = (0.0, 1.0) if settings.kind.fixed_scale else typical(found.scores[validating])
        nearest, scores = split.class_ids[found.nearest], (found.scores - zero) / unit
        outcomes.append(Outcome(trial.left_out, split.class_ids, nearest, scores, found.margins, zero, unit))
    return outcomes


def class_indices(classes: Sequence[str], names: Collection[str]) -> tuple[int, ...]:
    known = {class_key(name): index for index, name in enumerate(classes)}
    if missing := [name for name in names if class_key(name) not in known]:
        raise InputError(f"No labelled class is named {', '.join(missing)}.")
    return tuple(known[class_key(name)] for name in names)


def unknown_scores(outcomes: Sequence[Outcome], y: Array, field: str) -> Array:
    """Each image's `field` under a bank that was built without its class; NaN where there is none."""
    values = np.where(np.isin(y, outcomes[0].class_ids), np.nan, getattr(outcomes[0], field))
    for outcome in outcomes[1:]:
        values = np.where(np.isin(y, outcome.left_out), getattr(outcome, field), values)
    return values
