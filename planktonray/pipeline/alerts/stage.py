"""The alerts stage: run the rules and store the episodes. Those of a store with no bank have the owner ""."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta

from planktonray import defaults
from planktonray.log import log
from planktonray.monitor.episodes import LONGEST_PAUSE_DAYS, Day, Episode
from planktonray.monitor.limits import paper_episodes, watch_episodes
from planktonray.monitor.morphology import morphology_episodes
from planktonray.monitor.rate import rate_episodes
from planktonray.pipeline.alerts.day_summaries import read_summaries, refresh_summaries
from planktonray.pipeline.alerts.evidence import add_evidence, keep_pixels
from planktonray.pipeline.alerts.newcomers import newcomer_rows
from planktonray.pipeline.alerts.news import days_judged_by_others, is_old_news
from planktonray.pipeline.alerts.rows import Alert, alert_of
from planktonray.pipeline.discovery.newcomers import newcomer_inputs, refresh_newcomers
from planktonray.records import ANOMALY, TaskMap
from planktonray.sources.tables.counts import Count
from planktonray.store import settled
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import connect
from planktonray.store.sql.views import define_views
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, now

Series = dict[str | None, list[Day]]  # by instrument


@dataclass(frozen=True)
class Rules:
    """The store keeps these from run to run."""

    paper: bool = False  # the paper's plain threshold, in place of our rate rule
    limit: float | None = None  # its anomalies a day; None for a running mean plus three deviations
    budget: float = defaults.EPISODES_A_YEAR  # of our rate rule
    watch: dict[str, float] = field(default_factory=dict)  # class -> images per mL


def rate_rows(series: Series, rules: Rules) -> list[Alert]:
    def rule(days: list[Day]) -> list[Episode]:
        return paper_episodes(days, rules.limit) if rules.paper else rate_episodes(days, rules.budget)

    return [alert_of(episode, instrument, days) for instrument, days in series.items() for episode in rule(days)]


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


def _inputs(manifest: Manifest) -> str:
    files = [*manifest.select("counts", manifest.current_bank), *manifest.select("populations")]
    paths = sorted(file.path for file in files)
    return digest_of(manifest.current_bank, paths, manifest.options.get("alerts"), newcomer_inputs(manifest))


def alerts_are_current(manifest: Manifest) -> bool:
    return settled.is_settled(manifest, settled.ALERTS, _inputs(manifest))


def update_alerts(writer: Writer, tasks: TaskMap) -> None:
    writer.commit()  # which brings the counts and populations up to date
    if alerts_are_current(manifest := writer.manifest):
        return
    bank = manifest.current_bank or ""
    stored: list[Alert] = writer.read("alerts", bank).to_pylist()
    judged = days_judged_by_others(writer, bank)
    rows, since = _bank_rows(writer, tasks, bank, stored) if bank else ([], {})
    refresh_newcomers(writer, tasks)
    rows += newcomer_rows(writer)
    earlier, every = {row["alert_id"]: row for row in stored}, writer.read("alerts").to_pylist()
    members = []
    for row in rows:
        images = row["examples"] if row["kind"] == "group" else []
        row["bank"] = bank
        # Its first image tells a newcomer from another that starts on the same day.
        row["alert_id"] = digest_of(bank, row["kind"], row["instrument"], row["class"], row["starts"], *images[:1])
        members += [{"alert_id": row["alert_id"], "image_id": one} for one in images]
        old = earlier.get(row["alert_id"])
        row["raised"] = old["raised"] if old else now()
        row["announced"] = old["announced"] if old else is_old_news(row, judged, every)
    # An earlier rule's episodes have no first appearance. They stay as the user has seen them.
    retired = [row for row in stored if row["kind"] == "group" and not row["first_seen"]]
    rows = sorted(
        [*add_evidence(writer, rows, stored, since), *retired], key=lambda row: (row["starts"], row["alert_id"])
    )
    keep_pixels(writer, rows)
    writer.put("alerts", rows_to_table("alerts", rows), bank)
    writer.put("newcomer_images", rows_to_table("newcomer_images", members), bank)
    writer.settle(settled.ALERTS, _inputs(manifest))


def _bank_rows(
    writer: Writer, tasks: TaskMap, bank: str, stored: list[Alert]
) -> tuple[list[Alert], dict[str | None, date]]:
    """The episodes of the rules that need a bank, and the day from which each instrument's may have changed."""
    rules, series = Rules(**writer.manifest.options.get("alerts", {})), _populations(writer)
    since = {name: _restart(stored, name, day) for name, day in refresh_summaries(writer, tasks, bank).items()}
    rows = [
        *rate_rows(series[ANOMALY], rules),
        *_watch_rows(series, rules, bank, writer.manifest.banks[bank].classes),
        *(
            row
            for row in stored
            if row["kind"] == "morphology" and row["ends"] < since.get(row["instrument"], date.max)
        ),
        *_morphology_rows(writer, tasks, bank, series, since),
    ]
    return rows, since


def _watch_rows(series: dict[str, Series], rules: Rules, bank: str, classes: list[str]) -> Iterator[Alert]:
    spelt = {name.lower(): name for name in (*series, *classes)}  # verdicts can name further classes
    for wanted, limit in rules.watch.items():
        name = spelt.get(wanted.lower(), wanted)
        if name not in classes:
            log.warning(f"{wanted} is on the watch list and is not monitored, since {bank} has no such class.")
        for instrument, days in series[name].items():
            yield from (alert_of(episode, instrument, days) for episode in watch_episodes(days, name, limit))


def _morphology_rows(
    writer: Writer, tasks: TaskMap, bank: str, series: dict[str, Series], since: dict[str | None, date]
) -> Iterator[Alert]:
    shared = writer.store, writer.manifest.select("day_summaries", bank), writer.manifest.banks[bank].classes
    for instrument, episodes in zip(since, tasks(_morphology_episodes, shared, since.items()), strict=True):
        yield from (alert_of(one, instrument, series[str(one.taxon)][instrument]) for one in episodes)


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


def _restart(stored: list[Alert], instrument: str | None, day: date) -> date:
    """The day from which the morphology rule must run again: before any episode that a changed day could extend."""
    rows = [row for row in stored if row["instrument"] == instrument and row["kind"] == "morphology"]
    for row in sorted(rows, key=lambda row: row["ends"], reverse=True):
        if row["ends"] + timedelta(days=LONGEST_PAUSE_DAYS) >= day:
            day = min(day, row["starts"])
    return day


def _morphology_episodes(shared: tuple[Store, list[File], list[str]], item: tuple[str | None, date]) -> list[Episode]:
    (store, files, classes), (instrument, since) = shared, item
    return morphology_episodes(read_summaries(store, files, instrument), classes, since)
