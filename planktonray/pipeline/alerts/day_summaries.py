"""Keeping a small summary of every sampled day's vectors, so that alerts never scan the store twice."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date

import numpy as np

from planktonray.detectors.embedding_space import EmbeddingSpace
from planktonray.monitor.morphology import LONGEST_PAST
from planktonray.monitor.summaries import DaySummary, class_moments
from planktonray.pipeline.banks import load_space
from planktonray.pipeline.vectors import scored_vectors
from planktonray.records import Row, TaskMap
from planktonray.store import settled
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS, rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.corrections import corrected_counts, environmental
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.rollups import for_year, moved_years
from planktonray.store.sql.views import scores_between
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

Key = tuple[str | None, date]  # site and day
_SAMPLED = 200  # accepted images of a class, a day


@dataclass(frozen=True)
class _Month:
    name: str
    states: dict[Key, str]  # of all its days
    stale: set[Key]
    old: list[File]


def refresh_summaries(writer: Writer, tasks: TaskMap, bank: str) -> tuple[dict[str | None, date], date]:
    """For the current bank. Returns each site's first day that changed, and a day before which no sample has."""
    store, manifest = writer.store, writer.manifest
    with connect(store) as db:
        moves, files = moved_years(db, manifest), manifest.select("day_summaries", bank)
        years = {*(file.year for file in manifest.select("bins")), *(year for _, year in moves)}
        years |= {*(file.year for file in manifest.select("counts", bank)), *(int(file.part[:4]) for file in files)}
        changed = [
            year
            for year in sorted(filter(None, years))
            if not settled.is_settled(manifest, settled.summarising(bank, year), _inputs(manifest, moves, bank, year))
        ]
        days = [row for year in changed for row in _day_states(db, for_year(manifest, moves, year), bank, year)]
    files = [file for file in files if int(file.part[:4]) in changed]
    stored = store.read("day_summaries", files, ["site", "day", "state"]).to_pylist()
    now, before = ({(row["site"], row["day"]): row["state"] for row in rows} for rows in (days, stored))
    stale: dict[str, set[Key]] = defaultdict(set)
    since: dict[str | None, date] = {}
    for (site, day), _ in now.items() ^ before.items():
        stale[f"{day:%Y-%m}"].add((site, day))
        since[site] = min(day, since[site]) if site in since else day
    months = [
        _Month(name, {key: now[key] for key in keys if key in now}, keys, [file for file in files if file.part == name])
        for name, keys in sorted(stale.items())
    ]
    if months:
        shared = (
            store,
            manifest.only("features", "scores", "corrections", "labels"),
            bank,
            load_space(store, manifest, bank),
        )
        for month, written in zip(months, tasks(_summarise, shared, months), strict=True):
            writer.swap(month.old, written)
    for year in changed:
        writer.settle(settled.summarising(bank, year), _inputs(writer.manifest, moves, bank, year))
    return since, date(changed[0], 1, 1) if changed else date.max


def _inputs(manifest: Manifest, moves: list[tuple[int, int]], bank: str, year: int) -> str:
    """With the rules' settings, since the watch list too is applied only from the first year that has changed."""
    near = for_year(manifest, moves, year)
    files = [*near.select("counts", bank), *near.only("bins", "corrections").files]
    files += [file for file in manifest.select("day_summaries", bank) if file.part.startswith(str(year))]
    return digest_of(sorted(file.path for file in files), manifest.options.get("alerts"))


def _day_states(db: Database, manifest: Manifest, bank: str, year: int) -> list[Row]:
    corrections = db.stored(manifest, "corrections")
    counts = corrected_counts(environmental(db.stored(manifest, "counts", bank), corrections), corrections)
    return db.rows(f"""
        SELECT c.site, c.time::DATE AS day,
               sum(md5_number_lower(concat(bin_id, digest, class)) * (c.images + verified)::HUGEINT)::VARCHAR AS state
        FROM {counts} c LEFT JOIN {db.stored(manifest, "bins")} USING (bin_id) WHERE c.year = {year} GROUP BY ALL""")


def _summarise(shared: tuple[Store, Manifest, str, EmbeddingSpace], month: _Month) -> list[File]:
    store, manifest, bank, space = shared
    rows = [
        row
        for row in store.read("day_summaries", month.old, SCHEMAS["day_summaries"].names).to_pylist()
        if (row["site"], row["day"]) not in month.stale
    ]
    if month.states:
        record, days = manifest.banks[bank], sorted({day for _, day in month.states})
        with connect(store) as db:
            # To this rule, an image with a verdict is an accepted member of that class.
            db.define(scores=scores_between(db, manifest, bank, days[0], days[-1]))
            sample = db.table(
                f"""
                SELECT image_id, time, site, time::DATE AS day,
                       list_position($classes, if(verified, class, nearest_class)) - 1 AS number
                FROM scores WHERE list_contains($days, day) AND number IS NOT NULL AND (verified OR NOT is_anomaly)
                QUALIFY row_number() OVER (PARTITION BY site, day, number ORDER BY md5(image_id)) <= {_SAMPLED}
                ORDER BY day, md5(image_id)""",
                classes=record.classes,
                days=days,
            )
        vectors = space.transform(scored_vectors(store, manifest, bank, sample))
        sites, dates = (sample[name].to_numpy() for name in ("site", "day"))
        for (site, day), state in month.states.items():
            own = np.flatnonzero((sites == site) & (dates == np.datetime64(day)))
            sampled, scatter, means = class_moments(vectors[own], sample["number"].to_numpy()[own], len(record.classes))
            summary = {
                "sampled": sampled.tolist(),
                "scatter": scatter.tolist(),
                "means": means.astype(np.float16).tobytes(),
            }
            rows.append({"site": site, "day": day, "state": state} | summary)
    return store.write("day_summaries", [rows_to_table("day_summaries", rows)], owner=bank, part=month.name)


def read_summaries(store: Store, files: list[File], site: str | None, since: date) -> list[DaySummary]:
    """Those that the morphology rule needs to judge the days from `since` on."""
    summaries = []
    for file in (file for file in files if file.part >= f"{since - LONGEST_PAST:%Y-%m}"):
        for row in store.read("day_summaries", [file], SCHEMAS["day_summaries"].names).to_pylist():
            if row["site"] == site:
                means = _halves(row["means"]).reshape(len(row["sampled"]), -1)
                summaries.append(DaySummary(row["day"], np.array(row["sampled"]), np.array(row["scatter"]), means))
    return sorted(summaries, key=lambda summary: summary.day)


def _halves(data: bytes) -> np.ndarray:
    """Earlier releases could store infinities here."""
    return np.nan_to_num(np.frombuffer(data, np.float16), posinf=0, neginf=0)
