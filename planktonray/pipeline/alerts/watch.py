"""The watch list against the concentrations."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from planktonray.log import log
from planktonray.monitor.episodes import Day
from planktonray.monitor.limits import concentration_text, highest_crossed, watch_episodes
from planktonray.pipeline.alerts.rows import Alert, alert_of
from planktonray.records import ANOMALY, Level, class_key
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database, class_key_sql, literal
from planktonray.store.sql.rollups import moved_years
from planktonray.store.sql.views import view_sql

Watched = dict[str, dict[str | None, list[Day]]]  # by `class_key`, then by site

# A discrete sample stands alone. A continuous series is pooled by day and depth, and one image there may be a stray.
_HIGHEST = """
    WITH pools AS (
        SELECT class, site, time::DATE AS day, sum(images)::BIGINT AS n, sum(ml_analyzed) AS ml,
               round(sum(images / fraction) FILTER (images > 0))::BIGINT AS total, bool_or(discrete) OR n > 1 AS counts
        FROM {samples} WHERE environmental AND ml_analyzed IS NOT NULL AND {key} IN ({names})
        GROUP BY class, site, day, if(discrete, bin_id, round(depth)::VARCHAR))
    SELECT class, site, day, max({{'per_ml': if(counts, n / ml, 0), 'n': n, 'total': coalesce(total, 0)}}) AS highest
    FROM pools GROUP BY ALL ORDER BY day"""


@dataclass(frozen=True)
class Standing:
    """A watched class at one site, on the last day that could be judged."""

    taxon: str
    site: str | None
    limits: list[str]
    state: str
    is_fine: bool = False
    day: date | None = None
    latest: str = ""


def watch_list(manifest: Manifest) -> dict[str, list[Level]]:
    """By `class_key`. Before format 4 a class had one limit, stored as a number."""
    stored = manifest.options.get("alerts", {}).get("watch", [])
    levels = [Level(*pair) for pair in stored.items()] if isinstance(stored, dict) else [Level(**one) for one in stored]
    found = defaultdict(list)
    for level in sorted(levels, key=lambda level: level.per_ml):
        found[class_key(level.taxon)].append(level)
    return dict(sorted(found.items()))


def warn_of_unmonitored(manifest: Manifest) -> list[str]:
    """Returns the watched classes that the bank lacks."""
    known, lacking = _bank_classes(manifest), _unmonitored(manifest)
    for taxon in lacking:
        close = difflib.get_close_matches(class_key(taxon), known, 1, 0.75)
        warning = f"{taxon} is on the watch list and is not monitored, but for verdicts: the bank has no such class."
        log.warning(warning + (f" Did you mean {known[close[0]]}?" if close else ""))
    return lacking


def _unmonitored(manifest: Manifest) -> list[str]:
    known = _bank_classes(manifest)
    return [levels[0].taxon for name, levels in watch_list(manifest).items() if name not in known]


def _bank_classes(manifest: Manifest) -> dict[str, str]:
    bank = manifest.banks.get(manifest.current_bank or "")
    return {class_key(name): name for name in (*bank.classes, ANOMALY)} if bank else {}


def watched_days(db: Database, manifest: Manifest, samples: str | None = None) -> tuple[Watched, dict[str, str]]:
    """Each day's highest concentration, and how the counts spell each class."""
    days: Watched = defaultdict(lambda: defaultdict(list))
    spelt = {}
    if names := watch_list(manifest):
        query = _HIGHEST.format(
            samples=samples or view_sql(db, manifest, "samples"),
            key=class_key_sql("class"),
            names=", ".join(map(literal, names)),
        )
        for row in db.rows(query):
            per_ml, count, total = row["highest"].values()
            days[class_key(row["class"])][row["site"]].append(Day(row["day"], total, count, per_ml))
            spelt[class_key(row["class"])] = row["class"]
    return days, spelt


def watch_rows(db: Database, manifest: Manifest, samples: str | None = None, since: date = date.min) -> Iterator[Alert]:
    if not watch_list(manifest):
        return
    years = {file.year for file in manifest.only("bins", "counts").files if (file.year or 0) >= since.year}
    years |= {filed for filed, year in moved_years(db, manifest) if year >= since.year}
    samples = samples or view_sql(db, manifest, "samples", years)
    watched, spelt = watched_days(db, manifest, f"(FROM {samples} WHERE time >= '{since}')")
    for name, levels in watch_list(manifest).items():
        for site, days in watched[name].items():
            yield from (alert_of(episode, site, days) for episode in watch_episodes(days, spelt[name], levels))


def limit_texts(levels: list[Level]) -> list[str]:
    return [f"{f'{one.name}: ' if one.name else ''}{concentration_text(one.per_ml, one)}" for one in levels]


def standings(db: Database, manifest: Manifest) -> Iterator[Standing]:
    last_years = sorted({file.year for file in manifest.select("bins") if file.year})[-2:]
    watched, _ = watched_days(db, manifest, view_sql(db, manifest, "samples", last_years))
    lacking = _unmonitored(manifest)
    for name, levels in watch_list(manifest).items():
        taxon = levels[0].taxon
        limits = limit_texts(levels)
        if taxon in lacking:
            yield Standing(taxon, None, limits, "Not monitored: the bank has no such class")
            continue
        if not watched[name]:
            yield Standing(taxon, None, limits, "Not monitored: no scored sample has a volume")
        for site, (*_, last) in sorted(watched[name].items(), key=str):
            crossed = highest_crossed(last.per_ml or 0, levels)
            state = f"Above {crossed.name or 'the limit'}" if crossed else "Below"
            latest = (
                "One image" if last.count == 1 and not last.per_ml else concentration_text(last.per_ml or 0, levels[0])
            )
            yield Standing(taxon, site, limits, state, not crossed, last.day, latest)
