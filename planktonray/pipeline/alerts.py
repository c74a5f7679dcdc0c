"""The alerts stage: run the rules over the current bank's scores, and store the episodes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import date, timedelta
from typing import Any

from planktonray.cluster.session import Cluster
from planktonray.detectors.likeness import Likeness
from planktonray.monitor.episodes import LONGEST_PAUSE_DAYS, Day, Episode
from planktonray.monitor.groups import group_episodes
from planktonray.monitor.morphology import morphology_episodes
from planktonray.monitor.rate import paper_episodes, rate_episodes, watch_episodes
from planktonray.pipeline.day_summaries import read_summaries, refresh_summaries
from planktonray.pipeline.evidence import add_evidence, keep_pixels
from planktonray.pipeline.progress import log
from planktonray.pipeline.train import load_likeness
from planktonray.records import ANOMALY
from planktonray.sources.counts import Count
from planktonray.store.database import connect
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.storage import Store
from planktonray.store.views import define_views
from planktonray.store.writer import Writer, digest_of, now

Row = dict[str, Any]
Series = dict[str | None, list[Day]]  # by instrument
_ON_VECTORS = ("morphology", "group")


@dataclass(frozen=True)
class Rules:
    """The store keeps these from run to run."""

    paper: bool = False  # the paper's plain threshold, in place of our rate rule
    limit: float | None = None  # its anomalies a day; None for a running mean plus three deviations
    watch: dict[str, float] = field(default_factory=dict)  # class -> images per mL


def rate_rows(series: Series, rules: Rules) -> list[Row]:
    rule = (lambda days: paper_episodes(days, rules.limit)) if rules.paper else rate_episodes
    return [_row(episode, instrument, days) for instrument, days in series.items() for episode in rule(days)]


def daily(counts: Iterable[Count]) -> Series:
    groups = defaultdict(list)
    for count in sorted(counts, key=lambda count: count.time):
        groups[count.instrument, count.time.date()].append(count)
    series: Series = defaultdict(list)
    for (instrument, day), bins in groups.items():
        ml, measured = sum(one.ml or 0 for one in bins), sum(one.anomalies for one in bins if one.ml)
        images, anomalies = sum(one.images for one in bins), sum(one.anomalies for one in bins)
        series[instrument].append(Day(day, images, anomalies, measured / ml if ml else None))
    return series


def _row(episode: Episode, instrument: str | None, days: list[Day]) -> Row:
    """`days` count what the episode is about. They give its fraction and concentration at the peak."""
    row = asdict(episode) | {"instrument": instrument, "examples": list(episode.examples)}
    peak = next((day for day in days if day.day == episode.peak), Day(episode.peak, 0, 0))
    row["class"] = row.pop("taxon")
    return row | {"fraction": peak.count / peak.images if peak.images else None, "per_ml": peak.per_ml}


def _inputs(manifest: Manifest) -> str:
    files = [*manifest.select("counts", manifest.current_bank), *manifest.select("populations")]
    return digest_of(manifest.current_bank, sorted(file.path for file in files), manifest.options.get("alerts"))


def alerts_are_current(manifest: Manifest) -> bool:
    return manifest.settled.get("alerts") == _inputs(manifest)


def update_alerts(writer: Writer, cluster: Cluster) -> None:
    writer.commit()  # which brings the counts and populations up to date
    if alerts_are_current(manifest := writer.manifest):
        return
    bank, rules = str(manifest.current_bank), Rules(**manifest.options.get("alerts", {}))
    classes = manifest.banks[bank].classes
    series = _populations(writer)
    rows = rate_rows(series[ANOMALY], rules)
    for wanted, limit in rules.watch.items():
        name = next((name for name in classes if name.lower() == wanted.lower()), None)
        if name is None:
            log.warning(f"The watch list names {wanted}, which is no class of {bank}.")
        for instrument, days in series[name].items() if name else ():
            rows += [_row(episode, instrument, days) for episode in watch_episodes(days, str(name), limit)]

    own = writer.read("alerts", bank).to_pylist()
    since = {name: _restart(own, name, day) for name, day in refresh_summaries(writer, cluster, bank).items()}
    rows += [row for row in own if row["kind"] in _ON_VECTORS and row["ends"] < since.get(row["instrument"], date.max)]
    if since:
        labelled = load_likeness(writer.store, manifest, bank)
        shared = writer.store, writer.manifest.select("day_summaries", bank), classes, labelled
        for instrument, episodes in zip(since, cluster.map(_vector_episodes, shared, since.items()), strict=True):
            rows += [_row(one, instrument, series[one.taxon or ANOMALY][instrument]) for one in episodes]

    for row in rows:
        row["bank"] = bank
        row["alert_id"] = digest_of(*(row[key] for key in ("bank", "kind", "instrument", "class", "starts")))
    raised = {row["alert_id"]: {key: row[key] for key in ("raised", "announced")} for row in own}
    fresh = {"raised": now(), "announced": False}
    rows = [row | raised.get(row["alert_id"], fresh) for row in add_evidence(writer, rows, own, since)]
    keep_pixels(writer, rows)
    rows.sort(key=lambda row: (row["starts"], row["alert_id"]))
    writer.put("alerts", rows_to_table("alerts", rows), bank)
    writer.settle("alerts", _inputs(manifest))


def announce(writer: Writer) -> list[Row]:
    """The current bank's episodes that the user has not been shown, under any bank. From now on they have been."""
    bank, stored = str(writer.manifest.current_bank), writer.read("alerts").to_pylist()
    own, shown = [row for row in stored if row["bank"] == bank], [row for row in stored if row["announced"]]
    writer.put("alerts", rows_to_table("alerts", (row | {"announced": True} for row in own)), bank)
    return [row for row in own if not row.pop("announced") and not any(_overlap(row, old) for old in shown)]


def _populations(writer: Writer) -> dict[str, Series]:
    series: dict[str, Series] = defaultdict(lambda: defaultdict(list))
    with connect(writer.store) as db:
        define_views(db, writer.manifest, "populations")
        rows = db.table("""
            SELECT class, instrument, day, (sum(images) OVER (PARTITION BY instrument, day))::BIGINT, images, per_ml
            FROM populations ORDER BY day""")
    for name, instrument, *values in zip(*(column.to_pylist() for column in rows.columns), strict=True):
        series[name][instrument].append(Day(*values))
    return series


def _restart(stored: list[Row], instrument: str | None, day: date) -> date:
    """The day from which the rules must run again: before any episode that a changed day could extend."""
    rows = [row for row in stored if row["instrument"] == instrument and row["kind"] in _ON_VECTORS]
    for row in sorted(rows, key=lambda row: row["ends"], reverse=True):
        if row["ends"] + timedelta(days=LONGEST_PAUSE_DAYS) >= day:
            day = min(day, row["starts"])
    return day


def _vector_episodes(
    shared: tuple[Store, list[File], list[str], Likeness], item: tuple[str | None, date]
) -> list[Episode]:
    (store, files, classes, labelled), (instrument, since) = shared, item
    days = read_summaries(store, files, instrument)
    return morphology_episodes(days, classes, since) + group_episodes(days, labelled.vectors, labelled.classes, since)


def _overlap(one: Row, other: Row) -> bool:
    same = all(one[key] == other[key] for key in ("kind", "instrument", "class"))
    return same and one["starts"] <= other["ends"] and other["starts"] <= one["ends"]
