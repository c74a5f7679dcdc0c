"""Keeping a small summary of every sampled day's vectors, so that alerts never scan the store twice."""

from collections import defaultdict
from dataclasses import dataclass, fields
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from planktonray.detectors.embedding_space import EmbeddingSpace
from planktonray.monitor.summaries import LOW_MARGIN, DaySummary, class_moments
from planktonray.pipeline.banks import load_space
from planktonray.pipeline.vectors import scored_vectors
from planktonray.records import TaskMap
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import rows_to_table
from planktonray.store.sql.corrections import corrected_counts
from planktonray.store.sql.database import connect
from planktonray.store.sql.views import scores_between
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

Key = tuple[str | None, date]  # instrument and day
_ACCEPTED, _ANOMALIES, _BORDERLINE = 200, 200, 100  # sampled a day; the first for each class


@dataclass(frozen=True)
class _Month:
    name: str
    states: dict[Key, str]  # of all its days
    stale: set[Key]
    old: list[File]


def refresh_summaries(writer: Writer, tasks: TaskMap, bank: str) -> dict[str | None, date]:
    """For the current bank. Returns each instrument's first day that changed."""
    store, manifest = writer.store, writer.manifest
    with connect(store) as db:
        db.define(counts=corrected_counts(db.stored(manifest, "counts", bank), db.stored(manifest, "corrections")))
        db.define(bins=db.stored(manifest, "bins"))
        days = db.rows("""
            SELECT c.instrument, c.time::DATE AS day,
                   sum(md5_number_lower(concat(bin_id, digest, class)) * (c.images + verified)::HUGEINT)
                       ::VARCHAR AS state
            FROM counts c LEFT JOIN bins USING (bin_id) WHERE c.time IS NOT NULL GROUP BY ALL""")
    files = manifest.select("day_summaries", bank)
    stored = store.read("day_summaries", files, ["instrument", "day", "state"]).to_pylist()
    now, before = ({(row["instrument"], row["day"]): row["state"] for row in rows} for rows in (days, stored))
    stale: dict[str, set[Key]] = defaultdict(set)
    since: dict[str | None, date] = {}
    for (instrument, day), _ in now.items() ^ before.items():
        stale[f"{day:%Y-%m}"].add((instrument, day))
        since[instrument] = min(day, since.get(instrument, day))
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
    return since


def _summarise(shared: tuple[Store, Manifest, str, EmbeddingSpace], month: _Month) -> list[File]:
    store, manifest, bank, space = shared
    rows = [
        row
        for row in store.read("day_summaries", month.old).to_pylist()
        if (row["instrument"], row["day"]) not in month.stale
    ]
    if month.states:
        record, days = manifest.banks[bank], sorted({day for _, day in month.states})
        with connect(store) as db:
            # To these rules, an image with a verdict is a sure member of that class.
            db.define(
                scores=f"""(SELECT * EXCLUDE (class) REPLACE (
                    if(verified, class, nearest_class) AS nearest_class, is_anomaly AND NOT verified AS is_anomaly,
                    if(verified, greatest(score, {LOW_MARGIN}), score) AS score)
                FROM {scores_between(db, manifest, bank, days[0], days[-1])})"""
            )
            sample = db.table(
                f"""
                SELECT image_id, time, instrument, time::DATE AS day, score, md5(image_id) AS hash,
                    list_position($classes, nearest_class) - 1 AS class, score < {LOW_MARGIN} AS low,
                    count(*) OVER (PARTITION BY instrument, day, nearest_class) AS total,
                    NOT is_anomaly AND {_ACCEPTED} >= row_number() OVER (
                        PARTITION BY instrument, day, nearest_class, is_anomaly ORDER BY hash) AS accepted,
                    low AND if(is_anomaly, {_ANOMALIES}, {_BORDERLINE}) >= row_number() OVER (
                        PARTITION BY instrument, day, is_anomaly, low ORDER BY hash) AS low_margin
                FROM scores WHERE list_contains($days, day) AND list_contains($classes, nearest_class)
                QUALIFY accepted OR low_margin ORDER BY day, hash""",
                classes=record.classes,
                days=days,
            )
        vectors = space.transform(scored_vectors(store, manifest, bank, sample))
        instruments, dates = (sample[name].to_numpy() for name in ("instrument", "day"))
        for (instrument, day), state in month.states.items():
            own = np.flatnonzero((instruments == instrument) & (dates == np.datetime64(day)))
            summary = _summary(sample.take(own), vectors[own], len(record.classes))
            rows.append({"instrument": instrument, "day": day, "state": state} | summary)
    return store.write("day_summaries", [rows_to_table("day_summaries", rows)], owner=bank, part=month.name)


def _summary(sample: pa.Table, vectors: np.ndarray, classes: int) -> dict[str, Any]:
    index, accepted, low_margin = (sample[name].to_numpy() for name in ("class", "accepted", "low_margin"))
    counts = np.zeros(classes, np.int64)
    counts[index] = sample["total"].to_numpy()
    sampled, scatter, means = class_moments(vectors[accepted], index[accepted], classes)
    return {
        "counts": counts.tolist(),
        "sampled": sampled.tolist(),
        "scatter": scatter.tolist(),
        "means": means.astype(np.float16).tobytes(),
        "doubtful_ids": sample["image_id"].filter(low_margin).to_pylist(),
        "doubtful_classes": index[low_margin].tolist(),
        "doubtful_scores": sample["score"].filter(low_margin).to_pylist(),
        "vectors": vectors[low_margin].astype(np.float16).tobytes(),
    }


def read_summaries(store: Store, files: list[File], instrument: str | None) -> list[DaySummary]:
    summaries = []
    for file in files:
        for row in store.read("day_summaries", [file]).to_pylist():
            if row["instrument"] == instrument:
                row["means"] = _halves(row["means"]).reshape(len(row["counts"]), -1)
                row["vectors"] = _halves(row["vectors"]).reshape(-1, row["means"].shape[1])
                row |= {name: np.array(row[name], int) for name in ("counts", "sampled", "doubtful_classes")}
                row |= {name: np.array(row[name]) for name in ("scatter", "doubtful_scores")}
                columns = {field.name: field.name.replace("low_margin", "doubtful") for field in fields(DaySummary)}
                summaries.append(DaySummary(**{name: row[column] for name, column in columns.items()}))
    return sorted(summaries, key=lambda summary: summary.day)


def _halves(data: bytes) -> np.ndarray:
    """Earlier releases could store infinities here."""
    return np.nan_to_num(np.frombuffer(data, np.float16), posinf=0, neginf=0)
