"""The paper's rates and a few more, per class and averaged, from the outcomes of one set of trials."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from planktonray.detectors.measuring.trials import Outcome, unknown_scores
from planktonray.detectors.sample import TEST, TRAIN, VAL, Sample
from planktonray.detectors.thresholds import balanced_threshold
from planktonray.records import Array, Row

_Z = 1.96
_WITH_INTERVAL = ("sensitivity", "fnr", "misclassified", "specificity")
_AT_CROSSING = (
    "The backbone was tuned on every class of the bank, so none can stand in for the unknown to set a threshold. "
    "Sensitivity and specificity are given where they meet on the measured images."
)
_NO_SPECIFICITY = (
    "No honest specificity can be given, because the backbone was tuned on every class. "
    "Withhold some with `tune --unknown` to measure it. Sensitivity is at the monitoring threshold."
)


@dataclass(frozen=True)
class Cell:
    """Which held-out images set the threshold, and which are measured."""

    train_years: tuple[int, ...] | None = None
    test_year: int | None = None
    split: int = TEST
    unknown: tuple[int, ...] | None = None  # the classes that may count as unknown; None for all
    own_thresholds: bool = False  # measure a deployed bank as it is


def wilson(hits: int, total: int) -> tuple[float, float]:
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    half = _Z * np.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, float(centre - half)), min(1.0, float(centre + half))


def auroc(known: Array, unknown: Array) -> float:
    from sklearn.metrics import roc_auc_score

    is_known = np.arange(len(known) + len(unknown)) < len(known)
    return float(roc_auc_score(is_known, np.concatenate([known, unknown])))


def _equal_classes(y: Array) -> Array:
    counts = np.bincount(y)
    return 1 / (counts[y] * np.count_nonzero(counts))


def _balance(full: Outcome, y: Array, known: Array, unknown_score: Array, unknown: Array) -> tuple[float, float] | None:
    if not known.any() or not unknown.any():
        return None
    right = _equal_classes(y[known]) * (full.nearest == y)[known]
    return balanced_threshold(full.score[known], right, unknown_score[unknown], _equal_classes(y[unknown]))


def validation_threshold(sample: Sample, outcomes: Sequence[Outcome], years: Collection[int] | None) -> float | None:
    """The balanced threshold, from the validation images of the bank's own classes and years."""
    held = sample.split != TRAIN
    y, full = sample.y[held], outcomes[0]
    rows = (sample.split[held] == VAL) & np.isin(y, full.class_ids)
    rows &= True if years is None else np.isin(sample.year[held], list(years))
    left_out = unknown_scores(outcomes, y, "score")
    found = _balance(full, y, rows, left_out, rows & ~np.isnan(left_out))
    return found[0] if found else None


def measure(sample: Sample, cell: Cell, outcomes: Sequence[Outcome]) -> list[Row]:
    """The row of averages, then a row for each class that has images to measure."""
    held = sample.split != TRAIN
    y, full = sample.y[held], outcomes[0]
    rows = (sample.split[held] == cell.split) & (
        True if cell.test_year is None else sample.year[held] == cell.test_year
    )
    known = rows & np.isin(y, full.class_ids)
    left_score, left_margin = (unknown_scores(outcomes, y, field) for field in ("score", "margin"))
    unknown = rows & ~np.isnan(left_score) & (True if cell.unknown is None else np.isin(y, cell.unknown))
    unknown &= ~np.isin(y, sample.tuned_classes)
    threshold = validation_threshold(sample, outcomes, cell.train_years)
    crossing = _balance(full, y, known, left_score, unknown)
    line, notes = threshold, []
    if threshold is None and sample.tuned_classes and crossing and not cell.own_thresholds:
        line = crossing[0]
        notes.append(_AT_CROSSING)
    elif sample.tuned_classes and not unknown.any():
        notes.append(_NO_SPECIFICITY)
    # With no negatives to balance against, the monitoring threshold stands in.
    accepted = full.margin >= 0 if line is None else full.score >= line
    rejected = left_margin < 0 if line is None else left_score < line

    classes = []
    for index in np.unique(y[known | unknown]).tolist():
        own = rows & (y == index)
        row: Row = {"class": sample.classes[index], "images": int(own.sum())}
        if known[own].any():
            right, named = full.nearest[own] == index, known & (full.nearest == index)
            row |= _rates(sensitivity=right & accepted[own], fnr=~accepted[own], misclassified=~right & accepted[own])
            row |= {
                "recall": float(right.mean()),
                "precision": float(right.sum() / max(1, named.sum())),
                "accepted": float((full.margin[own] >= 0).mean()),
            }
        else:
            row["note"] = "not in the bank"
        if unknown[own].any():
            without = next((outcome for outcome in outcomes if index in outcome.left_out), full)
            others = rows & np.isin(y, without.class_ids)
            row |= _rates(specificity=rejected[own]) | {"caught": float((left_margin[own] < 0).mean())}
            row["auroc"] = auroc(without.score[others], without.score[own]) if others.any() else None
        classes.append(row)

    if absent := [sample.classes[index] for index in full.class_ids if not (rows & (y == index)).any()]:
        notes.append(f"No images to measure for {', '.join(absent)}.")
    average = _average(classes) | {
        "threshold": None if threshold is None else full.zero + threshold * full.unit,
        "balanced_point": crossing[1] if crossing else None,
        "note": " ".join(notes) or None,
    }
    return [average, *classes]


def _rates(**events: Array) -> Row:
    row: Row = {}
    for name, happened in events.items():
        low, high = wilson(int(happened.sum()), len(happened))
        row |= {name: float(happened.mean()), f"{name}_low": low, f"{name}_high": high}
    return row


def _average(classes: list[Row]) -> Row:
    """Every class counts alike. Intervals combine the classes' own in quadrature (the MOVER method)."""
    average: Row = {"class": None, "images": sum(row["images"] for row in classes)}
    for name in (*_WITH_INTERVAL, "auroc", "recall", "precision", "accepted", "caught"):
        rows = [row for row in classes if row.get(name) is not None]
        values = np.array([row[name] for row in rows])
        average[name] = float(values.mean()) if rows else None
        for side, sign in (("low", -1), ("high", 1)) if name in _WITH_INTERVAL else ():
            reach = np.linalg.norm(values - [row[f"{name}_{side}"] for row in rows])
            average[f"{name}_{side}"] = float(values.mean() + sign * reach / len(rows)) if rows else None
    return average
