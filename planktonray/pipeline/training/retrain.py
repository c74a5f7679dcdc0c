"""Retraining: fit a candidate on all years so far, and adopt it if it does better than the current bank."""

from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import pyarrow.compute as pc

from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Resources
from planktonray.errors import InputError
from planktonray.features.recipes import members
from planktonray.log import log
from planktonray.pipeline.alerts.stage import update_alerts
from planktonray.pipeline.banks import make_current
from planktonray.pipeline.extract.stage import extract
from planktonray.pipeline.feature_sets import find_feature_set
from planktonray.pipeline.inventory.sync import with_known_sources
from planktonray.pipeline.request import Request
from planktonray.pipeline.scoring.stage import score
from planktonray.pipeline.training.comparison import compare_by_class, held_out_images, predictions
from planktonray.pipeline.training.evaluate import EvaluationConfig, across_years
from planktonray.pipeline.training.train import Training, plan_training, train, training_of
from planktonray.pipeline.training.tune import TunePlan, tune
from planktonray.records import Row
from planktonray.store.manifest import Manifest
from planktonray.store.writer import Writer

FEWEST_TEST_IMAGES = 15


@dataclass(frozen=True)
class Comparison:
    year: int | None  # the first of the test images; None if all are used
    images: int
    sensitivity: dict[str, float]  # by bank: the share accepted as their own class, averaged over classes

    @property
    def is_conclusive(self) -> bool:
        return self.images >= FEWEST_TEST_IMAGES

    def favours(self, candidate: str, current: str) -> bool:
        """A change of bank moves every published number, so a tie keeps the current one."""
        return self.is_conclusive and self.sensitivity[candidate] > self.sensitivity[current]


@dataclass(frozen=True)
class Retraining:
    candidate: str
    current: str | None  # afterwards
    comparison: Comparison | None  # None if there was nothing to compare with
    scored: int
    across_years: list[Row]  # empty if the labels span less than two years, or are too few


@dataclass(frozen=True)
class RetrainPlan:
    features: str | None
    detector: str | None
    tune: bool
    epochs: float | None
    minutes: float
    adopt: bool = True  # False leaves the choice to the user
    resources: Resources = field(default_factory=Resources)


def retrain(writer: Writer, cluster: Cluster, plan: RetrainPlan) -> Retraining:
    before = writer.manifest.current_bank
    old = training_of(writer.manifest.banks[before]) if before else None
    if plan.tune and old and old.settings.balanced:
        raise InputError(
            f"{before} has a balanced threshold, which a tuned bank cannot have, so the two would not compare. "
            "First `train` a bank without --balanced."
        )
    feature_set = _candidate_features(writer, cluster, plan, old)
    old_set = old.feature_set if old else feature_set
    # Sensitivities compare only at like thresholds.
    thresholds = {"accept": old.settings.accept, "balanced": old.settings.balanced} if old else {}
    training = plan_training(writer.manifest, feature_set, (), {"detector": plan.detector, **thresholds}, inherit=True)
    for name in {feature_set, old_set}:
        extract(writer, cluster, name, Request(resources=plan.resources))
    candidate = current = train(writer, cluster, training)
    comparison = None
    if not plan.adopt:
        return _propose(writer, before, candidate)
    if before and before != candidate:
        comparison = compare(writer, [before, candidate])
        current = candidate if comparison.favours(candidate, before) else before
    if current == candidate and feature_set != old_set:
        extract(writer, cluster, feature_set, with_known_sources(Request(resources=plan.resources), writer.manifest))
    make_current(writer, current, rejected=candidate)
    writer.commit()
    scored = score(writer, cluster, current)
    update_alerts(writer, cluster.map)
    writer.commit()
    return Retraining(candidate, current, comparison, scored, _across_years(writer, cluster, training))


def _propose(writer: Writer, current: str | None, candidate: str) -> Retraining:
    if candidate != current:
        compare_by_class(writer, candidate, current)
        if current:
            make_current(writer, current, rejected=candidate)  # so that `run` leaves the choice open
    return Retraining(candidate, current, None, 0, [])


def _candidate_features(writer: Writer, cluster: Cluster, plan: RetrainPlan, old: Training | None) -> str:
    """Says what a win would cost before any work is done."""
    manifest = writer.manifest
    name = find_feature_set(manifest, plan.features)
    cost = "If the candidate wins, {:,} images must be extracted again, with {}."
    if plan.tune:
        tuning = _next_tuning(manifest, name, plan.epochs, plan.minutes)
        log.warning(cost.format(manifest.rows("images"), tuning.name))
        return tune(writer, cluster, tuning, replace(plan.resources, actors=None))["name"]
    if old and name != old.feature_set:
        held = min(manifest.rows("features", member) for member in members(name))
        log.warning(cost.format(manifest.rows("images") - held, name))
    return name


def _across_years(writer: Writer, cluster: Cluster, training: Training) -> list[Row]:
    years = writer.read("labels", columns=["year"])["year"].unique().drop_null()
    try:
        return across_years(writer, cluster, training, EvaluationConfig()) if len(years) > 1 else []
    except InputError as error:  # the retraining itself has succeeded
        log.warning(f"There is no evaluation across years. {error}")
        return []


def _next_tuning(manifest: Manifest, feature_set: str, epochs: float | None, minutes: float) -> TunePlan:
    """It starts from pretrained weights, as `feature_set` did: a chain of tunings would forget them."""
    entry, taken = manifest.feature_sets.get(feature_set), {name.lower() for name in manifest.feature_sets}
    base, weights = feature_set, entry.weights if entry else None
    if entry and entry.tuning:
        base, weights = entry.tuning["base"], entry.tuning["weights"]
    name = next(name for number in count(1) if (name := f"tuned-{number}") not in taken)
    return TunePlan(name, base, weights, epochs=epochs, minutes=minutes, reuse=True)


def compare(writer: Writer, banks: list[str]) -> Comparison:
    """On test images, which no bank is ever fitted to: those of the latest years that have enough."""
    rows = held_out_images(writer, banks)
    if not len(rows):
        raise InputError("No labelled image is a test image, so two banks cannot be compared.")
    latest_first = np.sort(rows["year"].drop_null().to_numpy())[::-1]
    year = int(latest_first[FEWEST_TEST_IMAGES - 1]) if len(latest_first) >= FEWEST_TEST_IMAGES else None
    if year:
        rows = rows.filter(pc.field("year") >= year)
    y = pc.index_in(rows["label"], rows["label"].unique()).to_numpy()
    right = {name: predictions(writer, name, rows) == rows["label"].to_numpy() for name in banks}
    return Comparison(
        year, len(rows), {name: float(np.mean(np.bincount(y, right[name]) / np.bincount(y))) for name in banks}
    )
