"""Measuring banks: `evaluate` and `sweep`."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from planktonray.api import arguments
from planktonray.api.arguments import Names, Years, job
from planktonray.detectors.settings import PAPER_DETECTORS
from planktonray.detectors.trials import MOST_FOLDS
from planktonray.pipeline import evaluate as evaluating
from planktonray.pipeline import sweep as sweeping
from planktonray.pipeline.evaluate import Protocol
from planktonray.pipeline.extract import extract
from planktonray.pipeline.sampling import with_label_map
from planktonray.pipeline.stock import Request
from planktonray.records import Location
from planktonray.sources.label_map import read_label_map
from planktonray.sources.locations import absolute


def evaluate(
    store: Location,
    *,
    features: str | None = None,
    detector: str | None = None,
    years: Years = None,
    across_years: bool = False,
    unknown: Names = (),
    folds: int = MOST_FOLDS,
    refit_projection: bool = False,
    label_map: Location | None = None,
    address: str | None = None,
    wait: float = 60,
    **settings: Any,
) -> dict[str, Any]:
    """Fit a bank and measure it on the test images. `settings` are those of `train`.

    The result holds the averages, and under `classes` the rows behind them. Across years it holds such
    a result for each cell under `cells`, and their means.
    """
    protocol = Protocol(arguments.names(unknown), folds, refit_projection)
    with job(store, address, wait) as (writer, cluster):
        plan = arguments.training(writer.manifest, features, years, detector=detector, **settings)
        renames = None if label_map is None else read_label_map(absolute(label_map))
        extract(writer, cluster, plan.feature_set, Request(withheld=protocol.unknown, label_map=renames))
        kept = writer.manifest.options
        writer.update(options=with_label_map(writer.manifest, renames).options)
        result = (evaluating.across_years if across_years else evaluating.evaluate)(writer, cluster, plan, protocol)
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
    detectors: Names = PAPER_DETECTORS,
    contaminations: Sequence[float] = sweeping.CONTAMINATIONS,
    components: Sequence[int] | None = None,
    folds: int = MOST_FOLDS,
    refit_projection: bool = False,
    address: str | None = None,
    wait: float = 60,
) -> list[dict[str, Any]]:
    """A validation result for every point of the grid, then the best point's test result."""
    grid = sweeping.Grid(arguments.names(detectors), contaminations, components)
    with job(store, address, wait) as (writer, cluster):
        plans = [arguments.training(writer.manifest, name, None) for name in arguments.names(features) or [""]]
        for plan in plans:
            extract(writer, cluster, plan.feature_set, Request())
        return sweeping.sweep(writer, cluster, plans, grid, Protocol((), folds, refit_projection))
