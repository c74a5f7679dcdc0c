"""`run`: extract, train, score and raise alerts, doing only what is missing."""

from dataclasses import dataclass

from planktonray.cluster.session import Cluster
from planktonray.features.recipes import members
from planktonray.log import log
from planktonray.pipeline.alerts.news import new_alerts
from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.alerts.stage import update_alerts
from planktonray.pipeline.alerts.watch import warn_of_unmonitored
from planktonray.pipeline.alerts.webhook import post_news, webhook_url
from planktonray.pipeline.audits.results import refresh_audits
from planktonray.pipeline.banks import make_current
from planktonray.pipeline.discovery.groups import discover, refresh_groups
from planktonray.pipeline.discovery.index import refresh_index
from planktonray.pipeline.discovery.newcomers import compared_set
from planktonray.pipeline.extract.stage import Extraction, extract
from planktonray.pipeline.inventory.sync import with_known_sources
from planktonray.pipeline.request import Request
from planktonray.pipeline.scoring.stage import score
from planktonray.pipeline.training.train import Training, is_up_to_date, train, training_of
from planktonray.pipeline.upkeep.inbox import take_actions
from planktonray.store.manifest import Manifest
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Run:
    extraction: Extraction
    bank: str | None  # None while the store has no labels
    scored: int
    new_alerts: list[Alert]
    groups: int = 0
    report: str | None = None  # where it was written, while the store has no labels


def catch_up(writer: Writer, cluster: Cluster, training: Training, request: Request) -> Run:
    webhook_url()  # a wrong one should fail now
    extraction = extract(writer, cluster, training.feature_set, with_known_sources(request, writer.manifest))
    if writer.manifest.rows("labels") and not is_up_to_date(writer, training):
        current, candidate = writer.manifest.current_bank, train(writer, cluster, training)
        was_asked_for = not current or training != training_of(writer.manifest.banks[current])
        if current and candidate in writer.manifest.rejected_banks and not was_asked_for:
            log.info(f"{candidate} was set aside earlier, so {current} stays current.")
            candidate = current
        make_current(writer, candidate)
        writer.commit()
    bank, manifest = writer.manifest.current_bank, writer.manifest
    scored = score(writer, cluster, bank) if bank else 0
    if has_archive_vectors(manifest, training.feature_set):
        compared = manifest.narrowest(training.feature_set)
        if not bank and compared_set(manifest) != compared:
            discover(writer, cluster, compared, "", None, anew=False)
        refresh_groups(writer, cluster)
        refresh_index(writer, cluster, compared)
    take_actions(writer)
    update_alerts(writer, cluster.map)
    refresh_audits(writer)
    post_news(writer)
    warn_of_unmonitored(writer.manifest)
    grouping = writer.manifest.groupings.get(str(writer.manifest.current_grouping))
    return Run(extraction, bank, scored, new_alerts(writer.store, writer.manifest), grouping.groups if grouping else 0)


def has_archive_vectors(manifest: Manifest, feature_set: str) -> bool:
    return all(any(file.part for file in manifest.select("features", name)) for name in members(feature_set))
