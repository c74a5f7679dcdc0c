"""Fitting banks and backbones."""

from dataclasses import replace
from typing import Unpack

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import (
    BankOptions,
    Locations,
    Names,
    TrainOptions,
    Years,
    job,
    split_options,
)
from planktonray.cluster.session import ClusterOptions
from planktonray.cluster.sizing import Resources
from planktonray.pipeline.banks import make_current
from planktonray.pipeline.extract.stage import extract
from planktonray.pipeline.inventory.sync import sync_sources
from planktonray.pipeline.request import Request
from planktonray.pipeline.training import retrain as retraining
from planktonray.pipeline.training import train as training
from planktonray.pipeline.training import tune as tuning
from planktonray.pipeline.training.borrow import borrow_backbone
from planktonray.pipeline.training.retrain import Retraining, RetrainPlan
from planktonray.records import Location, Row
from planktonray.store.storage import Store


def train(
    store: Location,
    *,
    features: str | None = None,
    years: Years = None,
    bank: str | None = None,
    label_map: Location | None = None,
    refit: bool = False,
    **options: Unpack[TrainOptions],
) -> str:
    """Fit a bank, make it current and return its name."""
    settings, where = split_options(options, BankOptions, ClusterOptions)
    with job(store, where) as (writer, cluster):
        plan = training.plan_training(writer.manifest, features, arguments.years(years), settings)
        extract(writer, cluster, plan.feature_set, Request(label_map=arguments.label_map(label_map)))
        name = training.train(writer, cluster, plan, bank, refit)
        make_current(writer, name)
        return name


def retrain(
    store: Location,
    *,
    features: str | None = None,
    detector: str | None = None,
    tune: bool = False,
    epochs: float | None = None,
    minutes: float = defaults.TUNE_MINUTES,
    adopt: bool = True,
    resources: Resources | None = None,
    **where: Unpack[ClusterOptions],
) -> Retraining:
    """Train on all years so far. Make the result current, and rescore, only if it beats the current bank.

    With `tune` the candidate has a newly tuned backbone. Without `adopt` it is only measured, in `comparisons`.
    """
    with job(store, where) as (writer, cluster):
        plan = RetrainPlan(features, detector, tune, epochs, minutes, adopt, resources or Resources())
        return retraining.retrain(writer, cluster, plan)


def tune(
    store: Location,
    name: str,
    *,
    labels: Locations = (),
    features: str = defaults.FEATURES,
    weights: Location | None = None,
    unknown: Names = (),
    years: Years = None,
    epochs: float | None = None,
    minutes: float = defaults.TUNE_MINUTES,
    max_per_class: int = defaults.TUNE_MAX_PER_CLASS,
    seed: int = defaults.SEED,
    unlabelled: int = 0,
    from_store: Location | None = None,
    label_map: Location | None = None,
    resources: Resources | None = None,
    **where: Unpack[ClusterOptions],
) -> Row:
    """Fine-tune the backbone of `features` on the store's labels, and publish it as the feature set `name`.

    With `from_store`, copy that store's tuned set `name` instead.
    """
    request = arguments.request(store, (), labels, weights, resources=resources)
    withheld, span = arguments.names(unknown), arguments.years(years)
    plan = tuning.TunePlan(
        name, features, request.weights, withheld, span, epochs, minutes, max_per_class, seed, unlabelled
    )
    with job(store, where, create=bool(request.sources or from_store)) as (writer, cluster):
        sync_sources(writer, replace(request, label_map=arguments.label_map(label_map)))
        writer.commit()
        if from_store:
            return borrow_backbone(writer, Store(from_store), name)
        return tuning.tune(writer, cluster, plan, request.resources)
