"""The alerts stage: run the rules and store the episodes. Those of a store with no bank have the owner ""."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta

from planktonray import defaults
from planktonray.monitor.episodes import LONGEST_PAUSE_DAYS, Day, Episode
from planktonray.monitor.limits import paper_episodes
from planktonray.monitor.morphology import morphology_episodes
from planktonray.monitor.rate import rate_episodes
from planktonray.pipeline.alerts.day_summaries import read_summaries, refresh_summaries
from planktonray.pipeline.alerts.evidence import add_evidence, keep_pixels
from planktonray.pipeline.alerts.newcomers import newcomer_rows
from planktonray.pipeline.alerts.news import days_judged_by_others, pass_over_old_news
from planktonray.pipeline.alerts.notes import with_notes
from planktonray.pipeline.alerts.rows import Alert, alert_of
from planktonray.pipeline.alerts.silence import silent_sites, with_earlier_silences
from planktonray.pipeline.alerts.watch import watch_rows
from planktonray.pipeline.discovery.newcomers import newcomer_inputs, refresh_newcomers
from planktonray.records import ANOMALY, Row, TaskMap
from planktonray.sources.tables.counts import Count
from planktonray.store import settled
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.views import view_sql
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, now

Series = dict[str | None, list[Day]]  # by site
_CLASS_YEARS_A_TASK = 400


@dataclass(frozen=True)
class Rules:
    """The store keeps these from run to run."""

    paper: bool = False  # the paper's plain threshold, in place of our rate rule
    limit: float | None = None  # its anomalies a day; None for a running mean plus three deviations
    budget: float = defaults.EPISODES_A_YEAR  # of our rate rule
    watch: list[Row] = field(default_factory=list)  # see `watch_list`


def rate_rows(series: Series, rules: Rules) -> list[Alert]:
    def rule(days: list[Day]) -> list[Episode]:
        return paper_episodes(days, rules.limit) if rules.paper else rate_episodes(days, rules.budget)

    return [alert_of(one, site, days) | {"instrument": site} for site, days in series.items() for one in rule(days)]


def daily(counts: Iterable[Count]) -> Series:
    groups = defaultdict(list)
    for count in sorted(counts, key=lambda count: count.time):
        groups[count.instrument, count.time.date()].append(count)
    series: Series = defaultdict(list)
    for (site, day), bins in groups.items():
        ml, measured = sum(one.ml or 0 for one in bins), sum(one.anomalies for one in bins if one.ml)
        images, anomalies = sum(one.images for one in bins), sum(one.anomalies for one in bins)
        series[site].append(Day(day, images, anomalies, measured / ml if ml else None))
    return series


def _inputs(store: Store, manifest: Manifest) -> tuple[str, list[Alert]]:
    """A digest of all that the episodes depend on. The silent sites depend on the clock."""
    files = [*manifest.select("counts", manifest.current_bank), *manifest.select("populations")]
    paths, silent = sorted(file.path for file in files), silent_sites(store, manifest)
    return digest_of(
        manifest.current_bank, paths, manifest.options.get("alerts"), newcomer_inputs(manifest), silent
    ), silent


def alerts_are_current(store: Store, manifest: Manifest) -> bool:
    return settled.is_settled(manifest, settled.ALERTS, _inputs(store, manifest)[0])


def update_alerts(writer: Writer, tasks: TaskMap) -> None:
    writer.commit()  # which brings the counts and populations up to date
    state, silent = _inputs(writer.store, writer.manifest)
    if settled.is_settled(writer.manifest, settled.ALERTS, state):
        return
    bank = writer.manifest.current_bank or ""
    stored: list[Alert] = writer.read("alerts", bank).to_pylist()
    judged = days_judged_by_others(writer, bank)
    rows, since = _bank_rows(writer, tasks, bank, stored) if bank else ([], {})
    refresh_newcomers(writer, tasks)
    rows = [*_with_ongoing(writer, [*rows, *newcomer_rows(writer)]), *with_earlier_silences(silent, stored)]
    raised, members = {row["alert_id"]: row["raised"] for row in stored}, []
    for row in rows:
        images = row["examples"] if row["kind"] == "group" else []
        row["bank"] = bank
        # Its first image tells a newcomer from another that starts on the same day.
        row["alert_id"] = digest_of(bank, row["kind"], row["site"], row["class"], row["starts"], *images[:1])
        members += [{"alert_id": row["alert_id"], "image_id": one} for one in images]
        row["raised"] = raised.get(row["alert_id"]) or now()
    # An earlier rule's episodes have no first appearance. They stay as the user has seen them.
    retired = [row for row in stored if row["kind"] == "group" and not row["first_seen"]]
    rows = with_notes([*add_evidence(writer, rows, stored, since), *retired], writer.read("alert_notes").to_pylist())
    rows.sort(key=lambda row: (row["starts"], row["alert_id"]))
    pass_over_old_news(writer, [row for row in rows if row["alert_id"] not in raised], judged)
    keep_pixels(writer, rows)
    writer.put("alerts", rows_to_table("alerts", rows), bank)
    writer.put("newcomer_images", rows_to_table("newcomer_images", members), bank)
    writer.settle(settled.ALERTS, state)


def _with_ongoing(writer: Writer, rows: list[Alert]) -> list[Alert]:
    """As a single quiet day does not end an episode, it is ongoing if it reaches one of the last two sampled days."""
    table = "populations" if writer.manifest.current_bank else "newcomer_days"
    with connect(writer.store) as db:
        days = db.rows(f"""SELECT site, max(day, 2) AS days
                           FROM (SELECT DISTINCT site, day FROM {db.stored(writer.manifest, table)}) GROUP BY ALL""")
    since = {row["site"]: max(row["days"][-1], row["days"][0] - timedelta(days=LONGEST_PAUSE_DAYS)) for row in days}
    return [row | {"ongoing": row["ends"] >= since.get(row["site"], date.max)} for row in rows]


def _bank_rows(
    writer: Writer, tasks: TaskMap, bank: str, stored: list[Alert]
) -> tuple[list[Alert], dict[str | None, date]]:
    """The episodes of the rules that need a bank, and the day from which each site's may have changed."""
    changed, first_sample = refresh_summaries(writer, tasks, bank)
    manifest = writer.manifest
    shapes, watched = ([row for row in stored if row["kind"] == kind] for kind in ("morphology", "watch"))
    since = {site: _restart([row for row in shapes if row["site"] == site], day) for site, day in changed.items()}
    classes = list(enumerate(manifest.banks[bank].classes))
    items = [(site, day, dict(some)) for site, day in since.items() for some in _in_tasks(classes, day, manifest)]
    found = tasks(_morphology_episodes, (writer.store, manifest.select("day_summaries", bank)), items)
    episodes = [(site, one) for (site, _, _), own in zip(items, found, strict=True) for one in own]
    with connect(writer.store) as db:
        named = {ANOMALY, *(str(one.taxon) for _, one in episodes)}
        series = population_series(db, view_sql(db, manifest, "populations"), named)
        rows = rate_rows(series[ANOMALY], Rules(**manifest.options.get("alerts", {})))
        rows += watch_rows(db, manifest, since=(watched_since := _restart(watched, first_sample)))
    rows += (row for row in watched if row["ends"] < watched_since)
    rows += (row for row in shapes if row["ends"] < since.get(row["site"], date.max))
    rows += (alert_of(one, site, series[str(one.taxon)][site]) for site, one in episodes)
    return rows, since


def _in_tasks(classes: list[tuple[int, str]], since: date, manifest: Manifest) -> list[list[tuple[int, str]]]:
    years = {file.year for file in manifest.select("populations") if (file.year or 0) >= since.year}
    count = len(years) * len(classes) // _CLASS_YEARS_A_TASK + 1
    return [classes[start::count] for start in range(count)]


def population_series(db: Database, populations: str, classes: Collection[str]) -> dict[str, Series]:
    series: dict[str, Series] = defaultdict(lambda: defaultdict(list))
    rows = db.table(
        f"""SELECT class, site, day, total::BIGINT, images, per_ml FROM {populations} p
            JOIN (SELECT site AS place, day, sum(images) AS total FROM {populations} GROUP BY ALL) USING (day)
            WHERE site IS NOT DISTINCT FROM place AND list_contains($classes::VARCHAR[], class) ORDER BY day""",
        classes=list(classes),
    )
    for name, site, *values in zip(*(column.to_pylist() for column in rows.columns), strict=True):
        series[name][site].append(Day(*values))
    return series


def _restart(stored: list[Alert], day: date) -> date:
    """The day from which a rule must run again: before any of its episodes that a changed day could extend."""
    for row in sorted(stored, key=lambda row: row["ends"], reverse=True):
        if row["ends"] + timedelta(days=LONGEST_PAUSE_DAYS) >= day:
            day = min(day, row["starts"])
    return day


def _morphology_episodes(
    shared: tuple[Store, list[File]], item: tuple[str | None, date, dict[int, str]]
) -> list[Episode]:
    (store, files), (site, since, classes) = shared, item
    return morphology_episodes(read_summaries(store, files, site, since), classes, since)
