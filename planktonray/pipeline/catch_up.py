"""`run`: extract, train, score and raise alerts, doing only what is missing."""

from dataclasses import dataclass

from planktonray.cluster.session import Cluster
from planktonray.log import log
from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.alerts.stage import announce, update_alerts
from planktonray.pipeline.banks import make_current
from planktonray.pipeline.extract.stage import Extraction, extract
from planktonray.pipeline.inventory.sync import with_known_sources
from planktonray.pipeline.request import Request
from planktonray.pipeline.score import score
from planktonray.pipeline.training.train import Training, is_up_to_date, train
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Run:
    extraction: Extraction
    bank: str | None  # None while the store has no labels
    scored: int
    new_alerts: list[Alert]


def catch_up(writer: Writer, cluster: Cluster, training: Training, request: Request) -> Run:
    extraction = extract(writer, cluster, training.feature_set, with_known_sources(request, writer.manifest))
    if writer.manifest.rows("labels") and not is_up_to_date(writer, training):
        make_current(writer, train(writer, cluster, training))
        writer.commit()
    if not (bank := writer.manifest.current_bank):
        log.warning("Nothing is scored, because the store has no labels. Give a labelled set with --labels.")
        return Run(extraction, None, 0, [])
    scored = score(writer, cluster, bank)
    update_alerts(writer, cluster)
    return Run(extraction, bank, scored, announce(writer))
