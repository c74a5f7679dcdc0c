"""Whole routines for a scheduler: a site's catch-up, and periodic retraining."""

from dataclasses import dataclass, replace
from typing import Any

from planktonray.api import arguments
from planktonray.api.arguments import job
from planktonray.api.monitoring import report
from planktonray.api.stages import Run, run
from planktonray.api.upkeep import optimize
from planktonray.cluster.sizing import Resources
from planktonray.errors import InputError
from planktonray.features.spec import members
from planktonray.pipeline.alerts import update_alerts
from planktonray.pipeline.evaluate import Protocol, across_years
from planktonray.pipeline.extract import extract
from planktonray.pipeline.progress import log
from planktonray.pipeline.retrain import Comparison, compare, next_tuning
from planktonray.pipeline.score import score
from planktonray.pipeline.stock import Request
from planktonray.pipeline.train import make_current, train, training_of
from planktonray.pipeline.tune import tune as tune_backbone
from planktonray.records import Location
from planktonray.sources.locations import absolute
from planktonray.sources.site import read_site


@dataclass(frozen=True)
class Retraining:
    candidate: str
    current: str  # afterwards
    comparison: Comparison | None  # None if there was nothing to compare with
    scored: int
    across_years: list[dict[str, Any]]  # empty if the labels span less than two years, or are too few


def site(config: Location, *, address: str | None = None) -> Run:
    """`run` with the sources and settings of a TOML file, then `optimize` and `report` if it asks for them."""
    settings = read_site(absolute(config))
    store, page, dashboard, tidy = (settings.pop(key, None) for key in ("store", "report", "dashboard", "optimize"))
    resources = Resources(*(settings.pop(key, None) for key in ("actors", "threads", "gpus")))
    result = run(store, resources=resources, address=address, **settings)
    if tidy:
        optimize(store, address=address, wait=settings.get("wait", 60))
    if page:
        report(store, page, dashboard=dashboard, address=address)
    return result


def retrain(
    store: Location,
    *,
    features: str | None = None,
    detector: str | None = None,
    tune: bool = False,
    epochs: float | None = None,
    minutes: float = 25,
    address: str | None = None,
    wait: float = 60,
) -> Retraining:
    """Train on all years so far. Make the result current, and rescore, only if it is no worse than the current bank.

    With `tune` the candidate has a newly tuned backbone.
    """
    with job(store, address, wait) as (writer, cluster):
        before = writer.manifest.current_bank
        new_set = arguments.feature_set(writer.manifest, features)
        old_set = arguments.feature_set(writer.manifest, None) if before else new_set
        old = training_of(writer.manifest.banks[before]).settings if before else None
        if tune and old and old.balanced:
            raise InputError(
                f"{before} has a balanced threshold, which a tuned bank cannot have, so the two would not compare. "
                "First `train` a bank without --balanced."
            )
        tuning = next_tuning(writer.manifest, new_set, epochs, minutes) if tune else None
        if tuning or new_set != old_set:
            held = 0 if tuning else min(writer.manifest.rows("features", name) for name in members(new_set))
            images, name = writer.manifest.rows("images") - held, tuning.name if tuning else new_set
            log.warning(f"If the candidate wins, {images:,} images must be extracted again, with {name}.")
        if tuning:
            new_set = tune_backbone(writer, cluster, tuning, Resources())["name"]
        plan = arguments.training(writer.manifest, new_set, (), inherit=True, detector=detector)
        if old:  # sensitivities compare only at like thresholds
            plan = replace(plan, settings=replace(plan.settings, accept=old.accept, balanced=old.balanced))
        for name in {plan.feature_set, old_set}:
            extract(writer, cluster, name, Request())
        candidate = train(writer, cluster, plan)
        comparison = compare(writer, cluster, [before, candidate]) if before and before != candidate else None
        wins = not comparison or comparison.sensitivity[candidate] >= comparison.sensitivity[str(before)]
        current = candidate if wins else str(before)
        if wins and plan.feature_set != old_set:
            extract(writer, cluster, plan.feature_set, arguments.with_known_sources(Request(), writer.manifest))
        make_current(writer, current)
        writer.commit()
        scored = score(writer, cluster, current)
        update_alerts(writer, cluster)
        writer.commit()
        years = writer.store.read("labels", writer.manifest.select("labels"), ["year"])["year"].unique().drop_null()
        try:
            cells = across_years(writer, cluster, plan, Protocol()) if len(years) > 1 else []
        except InputError as error:  # the retraining itself has succeeded
            log.warning(f"There is no evaluation across years. {error}")
            cells = []
        return Retraining(candidate, current, comparison, scored, cells)
