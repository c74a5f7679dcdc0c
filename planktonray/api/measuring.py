"""Measuring banks: `evaluate`, `sweep` and `audit`."""

from collections.abc import Sequence
from datetime import date
from statistics import fmean
from typing import Unpack

import pyarrow as pa

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import BankOptions, Names, TrainOptions, Years, job, split_options
from planktonray.cluster.session import ClusterOptions
from planktonray.detectors.settings import SWEPT_DETECTORS
from planktonray.errors import InputError
from planktonray.pipeline.audits.draw import AuditPlan, draw_audit
from planktonray.pipeline.audits.results import refresh_audits
from planktonray.pipeline.banks import find_bank
from planktonray.pipeline.extract.stage import extract
from planktonray.pipeline.labels.sampling import with_label_map
from planktonray.pipeline.request import Request
from planktonray.pipeline.scoring.stage import score
from planktonray.pipeline.training import evaluate as evaluating
from planktonray.pipeline.training import sweep as sweeping
from planktonray.pipeline.training.evaluate import EvaluationConfig
from planktonray.pipeline.training.measure_bank import measure_bank
from planktonray.pipeline.training.train import plan_training
from planktonray.records import Location, Row


def evaluate(
    store: Location,
    *,
    bank: str | None = None,
    features: str | None = None,
    years: Years = None,
    across_years: bool = False,
    unknown: Names = (),
    folds: int = defaults.FOLDS,
    refit_projection: bool = False,
    label_map: Location | None = None,
    **options: Unpack[TrainOptions],
) -> Row:
    """Fit a bank and measure it on the test images, or measure the stored `bank` at its own thresholds.

    The result holds the averages, and under `classes` the rows behind them. Across years it holds such
    a result for each cell under `cells`, and their means.
    """
    settings, where = split_options(options, BankOptions, ClusterOptions)
    if bank:
        if features or years or across_years or unknown or label_map or any(v is not None for v in settings.values()):
            raise InputError("A stored bank is measured as it is, so --bank takes no settings.")
        with job(store, where) as (writer, cluster):
            name = find_bank(writer.manifest, bank)
            extract(writer, cluster, writer.manifest.banks[name].feature_set, Request())
            return measure_bank(writer, cluster, name)
    config = EvaluationConfig(arguments.names(unknown), folds, refit_projection)
    with job(store, where) as (writer, cluster):
        plan = plan_training(writer.manifest, features, arguments.years(years), settings)
        renames = arguments.label_map(label_map)
        extract(
            writer, cluster, plan.feature_set, Request(withheld=config.unknown, label_map=renames, keep_label_map=False)
        )
        kept = writer.manifest.options
        writer.update(options=with_label_map(writer.manifest, renames).options)
        result = (evaluating.across_years if across_years else evaluating.evaluate)(writer, cluster, plan, config)
        writer.update(options=kept)  # trying a map out does not adopt it
    if isinstance(result, dict):
        return result
    means = {}
    for name in ("sensitivity", "specificity", "fnr", "recall", "precision"):
        values = [cell[name] for cell in result if cell[name] is not None]
        means[name] = fmean(values) if values else None
    return means | {"cells": result}


def sweep(
    store: Location,
    *,
    features: Names = (),
    detectors: Names = SWEPT_DETECTORS,
    contaminations: Sequence[float] = defaults.SWEPT_CONTAMINATIONS,
    components: Sequence[int] | None = None,
    folds: int = defaults.FOLDS,
    refit_projection: bool = False,
    **where: Unpack[ClusterOptions],
) -> list[Row]:
    """A validation result for every point of the grid, then the best point's test result."""
    grid = sweeping.Grid(arguments.names(detectors), contaminations, components)
    with job(store, where) as (writer, cluster):
        plans = [plan_training(writer.manifest, name, None, {}) for name in arguments.names(features) or [""]]
        for plan in plans:
            extract(writer, cluster, plan.feature_set, Request())
        return sweeping.sweep(writer, cluster, plans, grid, EvaluationConfig((), folds, refit_projection))


def audit(
    store: Location,
    *,
    site: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    size: int = defaults.AUDIT_SIZE,
    seed: int = defaults.SEED,
    **where: Unpack[ClusterOptions],
) -> pa.Table:
    """Draw a random sample for an expert: `audit_id`, `position` and `image_id`, in the order to work in."""
    plan = AuditPlan(arguments.selection(since, until, ()), site and site.strip(), size, seed)
    with job(store, where) as (writer, cluster):
        bank = find_bank(writer.manifest, None)
        score(writer, cluster, bank)
        name = draw_audit(writer, bank, plan)
        refresh_audits(writer)
        return writer.read("audit_images", name, ["audit_id", "position", "image_id"])
