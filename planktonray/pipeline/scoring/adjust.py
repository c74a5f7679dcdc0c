"""Adjusting each day's classes to that day's own composition. A day that changes is done again as a whole."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray.cluster.session import Cluster
from planktonray.detectors.bank import Bank
from planktonray.detectors.prevalence import TYPICAL_MARGIN, Mismatch, day_weights, find_mismatches, probabilities
from planktonray.log import log
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.byte_columns import byte_matrix
from planktonray.pipeline.visibility import check_visible
from planktonray.records import ANOMALY, Array, Row
from planktonray.store import settled
from planktonray.store.manifest import File
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.corrections import water_bodies, without_skipped
from planktonray.store.sql.database import Database, connect
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

Key = tuple[str | None, date | None]  # site and day, as stored; images without a time go by their year
_FITTED_IMAGES, _TASK_IMAGES = 50_000, 200_000
_SHOWN_CLASSES = 10


@dataclass(frozen=True, eq=False)
class _DayFit:
    weights: Array
    mismatches: list[Mismatch]


@dataclass(frozen=True, eq=False)
class _Shared:
    store: Store
    files: list[File]
    classes: list[str]
    corrections: list[File]
    bodies: pa.Table  # see `water_bodies`
    exempt: Array  # classes of resized images, from which every real one differs


def adjust(writer: Writer, cluster: Cluster, name: str) -> None:
    if writer.manifest.banks[name].method < 2:
        return
    writer.commit()  # which counts the new scores
    years = {file.year for file in writer.manifest.only("counts", "compositions").files if file.owner == name}
    found: list[Row] = []
    for year in sorted(years, key=lambda year: year or 0):
        if not settled.is_settled(writer.manifest, settled.adjusting(name, year), _inputs(writer, name, year)):
            found += _adjust_year(writer, cluster, name, year)
            writer.commit()
            writer.settle(settled.adjusting(name, year), _inputs(writer, name, year))
    won, reasons = Counter[str](), {row["class"]: row["reason"] for row in sorted(found, key=lambda row: row["images"])}
    for row in found:
        won[row["class"]] += row["images"]
    for label, images in won.most_common(_SHOWN_CLASSES):
        log.warning(
            f"{label} won {images:,} images that {reasons[label]}. All but the typical ones count as anomalies."
        )


def _of_year(writer: Writer, table: str, name: str, year: int | None) -> list[File]:
    return [file for file in writer.manifest.select(table, name) if file.year == year]


def _inputs(writer: Writer, name: str, year: int | None) -> str:
    files = [file for table in ("counts", "compositions") for file in _of_year(writer, table, name, year)]
    return digest_of([file.path for file in (*files, *_corrections(writer, year))])


def _corrections(writer: Writer, year: int | None) -> list[File]:
    return writer.manifest.of_years([year]).select("corrections")


def _adjust_year(writer: Writer, cluster: Cluster, name: str, year: int | None) -> list[Row]:
    """Returns the mismatches of the days that had changed."""
    store, corrections = writer.store, _corrections(writer, year)
    with connect(store) as db:
        counts = _unskipped(db, "counts", _of_year(writer, "counts", name, year), corrections)
        days = db.rows(f"""
            SELECT site, time::DATE AS day, min(instrument) AS instrument, sum(predicted)::BIGINT AS images,
                   sum(unadjusted) > 0 AS has_new,
                   sum(md5_number_lower(concat(bin_id, class)) * predicted::HUGEINT)::VARCHAR AS state
            FROM {counts} GROUP BY ALL ORDER BY day, site""")
        bodies = db.table(f"FROM {water_bodies(db.scan('corrections', corrections))} SEMI JOIN {counts} USING (bin_id)")
    now = {_key(row): row for row in days}
    stored = {
        _key(row): row for row in store.read("compositions", _of_year(writer, "compositions", name, year)).to_pylist()
    }
    kept = {key for key, row in now.items() if not row["has_new"] and row["state"] == stored.get(key, {}).get("state")}
    if kept == now.keys() == stored.keys():
        return []
    bank = load_bank(store, writer.manifest, name)
    exempt = bank.sizes.resized if bank.sizes else np.zeros(len(bank.model.classes), bool)
    shared = _Shared(
        store,
        _of_year(writer, "scores", name, year),
        bank.model.classes,
        corrections,
        bodies,
        exempt,
    )
    check_visible(cluster, store)
    groups = list(_in_tasks({key: row["images"] for key, row in now.items() if key not in kept}))
    fits = {key: fit for part in cluster.map_threaded(_fit_days, shared, groups) for key, fit in part.items()}
    files = _holding(shared.files, list(fits))
    for file, written in zip(files, cluster.map_threaded(_apply, (shared, fits), files), strict=True):
        writer.swap([file], written)

    compositions = [now[key] | {"weights": fit.weights.tolist()} for key, fit in fits.items()]
    mismatches = [_mismatch_row(name, bank, now[key], one) for key, fit in fits.items() for one in fit.mismatches]
    for table, new in (("compositions", compositions), ("mismatches", mismatches)):
        old = _of_year(writer, table, name, year)
        rows = [row for row in store.read(table, old).to_pylist() if _key(row) in kept] + new
        writer.swap(old, store.write(table, [rows_to_table(table, rows)], owner=name, year=year))
    return mismatches


def _unskipped(db: Database, table: str, files: list[File], corrections: list[File]) -> str:
    """A bin of beads or bubbles says nothing about its day's water."""
    corrected = db.scan("corrections", corrections)
    return f"""(SELECT *, coalesce(body, instrument) AS site
                FROM {without_skipped(db.scan(table, files), corrected)}
                LEFT JOIN {water_bodies(corrected)} USING (bin_id))"""


def _key(row: Row) -> Key:
    return row["site"], row["day"]


def _in_tasks(images: Mapping[Key, int]) -> Iterator[dict[Key, int]]:
    group: dict[Key, int] = {}
    held = 0
    for key, count in images.items():
        group[key] = count
        if (held := held + count) > _TASK_IMAGES:
            yield group
            group, held = {}, 0
    if group:
        yield group


def _holding(files: Sequence[File], keys: Iterable[Key]) -> list[File]:
    days = {day and day.isoformat() for _, day in keys}

    def holds(file: File) -> bool:
        first, last = (file.first or "")[:10], (file.last or "")[:10]
        return any(first <= day <= last if day else not file.raw for day in days)

    return list(filter(holds, files))


def by_day(rows: pa.Table, sites: pa.ChunkedArray) -> Iterator[tuple[Key, Array]]:
    """The numbers of each day's rows."""
    keys = pa.table({"site": sites, "day": rows["time"].cast(pa.date32()), "row": np.arange(len(rows))})
    groups = keys.group_by(["site", "day"], use_threads=False).aggregate([("row", "list")])
    for key, numbers in zip(groups.select(["site", "day"]).to_pylist(), groups["row_list"], strict=True):
        yield _key(key), numbers.values.to_numpy()


def _fit_days(shared: _Shared, keys: Mapping[Key, int]) -> dict[Key, _DayFit]:
    """`keys` have their numbers of images."""
    days = sorted({day for _, day in keys if day})
    thinned = f"QUALIFY row_number() OVER (PARTITION BY site, time::DATE ORDER BY md5(image_id)) <= {_FITTED_IMAGES}"
    with connect(shared.store) as db:
        db.define(wanted=rows_to_table("compositions", [{"site": site, "day": day} for site, day in keys]))
        rows = db.table(
            f"""SELECT site, time, nearest_class, score, coalesce(size_deviation, 0) AS size_deviation, evidence
                FROM {_unskipped(db, "scores", _holding(shared.files, keys), shared.corrections)} s
                SEMI JOIN wanted w ON w.site IS NOT DISTINCT FROM s.site AND w.day IS NOT DISTINCT FROM s.time::DATE
                WHERE time >= $first AND time < $end OR $undated AND time IS NULL
                {thinned if max(keys.values()) > _FITTED_IMAGES else ""}
                ORDER BY image_id""",
            first=min(days, default=date.min),
            end=max(days, default=date.min) + timedelta(days=1),
            undated=any(day is None for _, day in keys),
        )
    evidence, nearest = byte_matrix(rows["evidence"], len(shared.classes)), _nearest(rows, shared.classes)
    margins, deviations = rows["score"].to_numpy(), rows["size_deviation"].to_numpy()
    fits = {}
    for key, own in by_day(rows, rows["site"]):
        accepted = margins[own] >= 0
        weights = day_weights(evidence[own[accepted]])
        won = np.where(accepted, probabilities(evidence[own], weights).argmax(1), nearest[own])
        mismatches = find_mismatches(won, margins[own] >= TYPICAL_MARGIN, deviations[own])
        fits[key] = _DayFit(weights, [one for one in mismatches if not shared.exempt[one.index]])
    return fits


def _nearest(rows: pa.Table, classes: list[str]) -> Array:
    return pc.index_in(rows["nearest_class"], pa.array(classes)).to_numpy()


def _apply(given: tuple[_Shared, dict[Key, _DayFit]], file: File) -> list[File]:
    shared, fits = given
    names = pa.array([*shared.classes, ANOMALY])

    def adjusted(rows: pa.Table) -> pa.Table:
        evidence, margins = byte_matrix(rows["evidence"], len(shared.classes)), rows["score"].to_numpy()
        estimates = pc.index_in(rows["estimate"], names).fill_null(-1).to_numpy().copy()
        chances = rows["probability"].to_numpy().copy()
        bodies = shared.bodies["body"].take(pc.index_in(rows["bin_id"], shared.bodies["bin_id"]))
        for key, own in by_day(rows, pc.coalesce(bodies, rows["instrument"])):
            if fit := fits.get(key):
                every = probabilities(evidence[own], fit.weights)
                best = every.argmax(1)
                is_mismatched = np.isin(best, [one.index for one in fit.mismatches])
                rejected = margins[own] < np.where(is_mismatched, TYPICAL_MARGIN, 0)
                estimates[own] = np.where(rejected, len(shared.classes), best)
                chances[own] = np.where(rejected, np.nan, every.max(1).round(2))
        columns = {
            "estimate": names.take(pa.array(estimates, mask=estimates < 0)),
            "probability": pa.array(chances, mask=np.isnan(chances)),
        }
        return pa.table({name: columns.get(name, rows[name]) for name in rows.column_names}, rows.schema)

    chunks = map(adjusted, shared.store.chunks(file))
    return shared.store.write("scores", chunks, owner=file.owner, year=file.year, part=file.part, raw=file.raw)


def _mismatch_row(name: str, bank: Bank, day: Row, mismatch: Mismatch) -> Row:
    reason = "look unlike its labelled images"
    if mismatch.size_deviation and bank.sizes:
        factor = np.exp(abs(mismatch.size_deviation) * bank.sizes.spreads[mismatch.index, 0])
        way = "smaller" if mismatch.size_deviation < 0 else "larger"
        reason = f"are {factor:.1f} times {way} across than its labelled images"
    won = round(mismatch.won * max(1, day["images"] / _FITTED_IMAGES))
    return day | {"bank": name, "class": bank.model.classes[mismatch.index], "images": won, "reason": reason}
