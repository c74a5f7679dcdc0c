"""Measuring banks: `evaluate` and `sweep`."""

from collections.abc import Sequence
from statistics import fmean
from typing import Unpack

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import BankOptions, Names, TrainOptions, Years, job, split_options
from planktonray.cluster.session import ClusterOptions
from planktonray.detectors.settings import SWEPT_DETECTORS
from planktonray.pipeline.extract.stage import extract
from planktonray.pipeline.labels.sampling import with_label_map
from planktonray.pipeline.request import Request
from planktonray.pipeline.training import evaluate as evaluating
from planktonray.pipeline.training import sweep as sweeping
from planktonray.pipeline.training.evaluate import EvaluationConfig
from planktonray.pipeline.training.train import plan_training
from planktonray.records import Location, Row


def evaluate(
    store: Location,
    *,
    features: str | None = None,
    years: Years = None,
    across_years: bool = False,
    unknown: Names = (),
    folds: int = defaults.FOLDS,
    refit_projection: bool = False,
    label_map: Location | None = None,
    **options: Unpack[TrainOptions],
) -> Row:
    """Fit a bank and measure it on the test images.

    The result holds the averages, and under `classes` the rows behind them. Across years it holds such
    a result for each cell under `cells`, and their means.
    """
    settings, where = split_options(options, BankOptions, ClusterOptions)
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
