"""Extract and score, and the routines that run every stage."""

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import (
    ExtractOptions,
    Locations,
    SourceOptions,
    job,
    split_options,
)
from planktonray.api.monitoring import count_as_shown, report, use_rules
from planktonray.api.upkeep import optimize
from planktonray.cluster.session import Cluster, ClusterOptions
from planktonray.cluster.sizing import Resources
from planktonray.pipeline.banks import find_bank
from planktonray.pipeline.catch_up import Run, catch_up
from planktonray.pipeline.extract import estimate as estimating
from planktonray.pipeline.extract import stage as extracting
from planktonray.pipeline.extract.estimate import Estimate
from planktonray.pipeline.extract.stage import Extraction
from planktonray.pipeline.feature_sets import find_feature_set
from planktonray.pipeline.inventory.sync import with_known_sources
from planktonray.pipeline.scoring import stage as scoring
from planktonray.pipeline.training.train import plan_training
from planktonray.records import Location
from planktonray.sources.locations import absolute
from planktonray.sources.site import read_site
from planktonray.store.storage import Store


def extract(
    store: Location, archives: Locations = (), *, features: str | None = None, **options: Unpack[ExtractOptions]
) -> Extraction:
    """Fill the feature store. An unreadable input raises nothing: it is in the result's `failed`."""
    sources, where = split_options(options, SourceOptions, ClusterOptions)
    request = arguments.request(store, archives, **sources)
    with job(store, where, create=bool(request.sources)) as (writer, cluster):
        name = find_feature_set(writer.manifest, features)
        return extracting.extract(writer, cluster, name, with_known_sources(request, writer.manifest))


def estimate(
    store: Location, archives: Locations = (), *, features: str | None = None, **options: Unpack[ExtractOptions]
) -> Estimate:
    """What `extract` with these arguments would cost. It writes nothing."""
    sources, where = split_options(options, SourceOptions, ClusterOptions)
    request, opened = arguments.request(store, archives, **sources), Store(store)
    manifest = opened.manifest_or_empty()
    with Cluster(**where) as cluster:
        request = with_known_sources(request, manifest)
        return estimating.estimate(opened, cluster, find_feature_set(manifest, features), request)


def score(store: Location, *, bank: str | None = None, **where: Unpack[ClusterOptions]) -> int:
    """Score what the bank has not scored, and return how many images that was."""
    with job(store, where) as (writer, cluster):
        return scoring.score(writer, cluster, find_bank(writer.manifest, bank))


def run(
    store: Location,
    archives: Locations = (),
    *,
    features: str | None = None,
    detector: str | None = None,
    accept: float | None = None,
    label_map: Location | None = None,
    watch: Location | None = None,
    show: Callable[[Run], None] | None = None,
    **options: Unpack[ExtractOptions],
) -> Run:
    """Extract, train, score and raise alerts: only what is missing.

    New episodes count as shown only after `show` has returned.
    """
    sources, where = split_options(options, SourceOptions, ClusterOptions)
    request = replace(arguments.request(store, archives, **sources), label_map=arguments.label_map(label_map))
    with job(store, where, create=bool(request.sources)) as (writer, cluster):
        use_rules(writer, watch)
        training = plan_training(
            writer.manifest, features, None, {"detector": detector, "accept": accept}, inherit=True
        )
        result = catch_up(writer, cluster, training, request)
    if result.groups and not result.bank:
        result = replace(result, report=report(store, f"{Store(store).location}/{defaults.REPORT}", **where))
    if show:
        show(result)
    count_as_shown(store, result.new_alerts)
    return result


def site(
    config: Location,
    *,
    address: str | None = None,
    confirm_removal: bool = False,
    show: Callable[[Run], None] | None = None,
) -> Run:
    """`run` with the sources and settings of a TOML file, then `optimize` and `report` if it asks for them."""
    settings = read_site(absolute(config))
    store, page, dashboard, tidy = (settings.pop(key, None) for key in ("store", "report", "dashboard", "optimize"))
    resources = Resources(*(settings.pop(key, None) for key in ("actors", "threads", "gpus")))
    where = ClusterOptions(address=address, wait=settings.pop("wait", defaults.WAIT_SECONDS))

    def finish(result: Run) -> None:
        """If a step fails, the episodes are new again next time."""
        if show:
            show(result)
        if tidy:
            optimize(store, **where)
        if page:
            report(store, page, dashboard=dashboard, **where)

    return run(store, resources=resources, confirm_removal=confirm_removal, show=finish, **where, **settings)
