"""Extract, train and score, and `run`, which does all three."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from planktonray.api import arguments
from planktonray.api.arguments import Locations, Names, Years, job
from planktonray.api.monitoring import use_rules
from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Resources
from planktonray.pipeline import estimate as estimating
from planktonray.pipeline import extract as extracting
from planktonray.pipeline import score as scoring
from planktonray.pipeline import train as training
from planktonray.pipeline.alerts import announce, update_alerts
from planktonray.pipeline.estimate import Estimate
from planktonray.pipeline.extract import Extraction
from planktonray.pipeline.progress import log
from planktonray.pipeline.stock import Request
from planktonray.records import Location
from planktonray.store.storage import Store


@dataclass(frozen=True)
class Run:
    extraction: Extraction
    bank: str | None  # None while the store has no labels
    scored: int
    new_alerts: list[dict[str, Any]]


def extract(
    store: Location,
    archives: Locations = (),
    *,
    labels: Locations = (),
    features: str | None = None,
    weights: Location | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    instruments: Names = (),
    skip_folders: Names | None = None,
    resources: Resources | None = None,
    address: str | None = None,
    wait: float = 60,
) -> Extraction:
    """Fill the feature store. An unreadable input raises nothing: it is in the result's `failed`."""
    asked = arguments.request(archives, labels, weights, since, until, instruments, skip_folders, resources)
    with job(store, address, wait, create=bool(asked.sources)) as (writer, cluster):
        name = arguments.feature_set(writer.manifest, features)
        return extracting.extract(writer, cluster, name, arguments.with_known_sources(asked, writer.manifest))


def estimate(
    store: Location,
    archives: Locations = (),
    *,
    labels: Locations = (),
    features: str | None = None,
    address: str | None = None,
    wait: float = 60,
    **options: Any,
) -> Estimate:
    """What `extract` with these arguments would cost. It writes nothing."""
    asked, opened = arguments.request(archives, labels, **options), Store(store)
    manifest = opened.manifest_or_empty()
    with Cluster(address, wait) as cluster:
        asked = arguments.with_known_sources(asked, manifest)
        return estimating.estimate(opened, cluster, arguments.feature_set(manifest, features), asked)


def train(
    store: Location,
    *,
    features: str | None = None,
    detector: str | None = None,
    years: Years = None,
    bank: str | None = None,
    accept: float | None = None,
    balanced: bool | None = None,
    contamination: float | None = None,
    components: int | None = None,
    max_per_class: int | None = None,
    seed: int | None = None,
    label_map: Location | None = None,
    refit: bool = False,
    address: str | None = None,
    wait: float = 60,
) -> str:
    """Fit a bank, make it current and return its name."""
    with job(store, address, wait) as (writer, cluster):
        arguments.use_label_map(writer, label_map)
        plan = arguments.training(
            writer.manifest,
            features,
            years,
            detector=detector,
            accept=accept,
            balanced=balanced,
            contamination=contamination,
            components=components,
            max_per_class=max_per_class,
            seed=seed,
        )
        extracting.extract(writer, cluster, plan.feature_set, Request())
        name = training.train(writer, cluster, plan, bank, refit)
        training.make_current(writer, name)
        return name


def score(store: Location, *, bank: str | None = None, address: str | None = None, wait: float = 60) -> int:
    """Score what the bank has not scored, and return how many images that was."""
    with job(store, address, wait) as (writer, cluster):
        return scoring.score(writer, cluster, training.find_bank(writer.manifest, bank))


def run(
    store: Location,
    archives: Locations = (),
    *,
    labels: Locations = (),
    features: str | None = None,
    detector: str | None = None,
    accept: float | None = None,
    label_map: Location | None = None,
    watch: Location | None = None,
    address: str | None = None,
    wait: float = 60,
    **options: Any,
) -> Run:
    """Extract, train, score and raise alerts: only what is missing. `options` are those of `extract`."""
    asked = arguments.request(archives, labels, **options)
    with job(store, address, wait, create=bool(asked.sources)) as (writer, cluster):
        arguments.use_label_map(writer, label_map)
        use_rules(writer, watch)
        plan = arguments.training(writer.manifest, features, None, inherit=True, detector=detector, accept=accept)
        asked = arguments.with_known_sources(asked, writer.manifest)
        extraction = extracting.extract(writer, cluster, plan.feature_set, asked)
        if writer.manifest.rows("labels") and not training.is_up_to_date(writer, plan):
            training.make_current(writer, training.train(writer, cluster, plan))
            writer.commit()
        if not (bank := writer.manifest.current_bank):
            log.warning("Nothing is scored, because the store has no labels. Give a labelled set with --labels.")
            return Run(extraction, None, 0, [])
        scored = scoring.score(writer, cluster, bank)
        update_alerts(writer, cluster)
        return Run(extraction, bank, scored, announce(writer))
