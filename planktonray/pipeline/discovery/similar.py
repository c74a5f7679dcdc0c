"""Finding look-alikes: in the index where there is one, and else among the vectors themselves."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray.arrays import unit_rows
from planktonray.errors import InputError
from planktonray.pipeline.discovery.index import FEWEST_VECTORS, load_index, search_pack
from planktonray.pipeline.discovery.packs import file_id
from planktonray.pipeline.feature_sets import encoder_factory
from planktonray.pipeline.request import Selection
from planktonray.pipeline.vectors import find_vectors, matrix, time_in
from planktonray.records import Array, Pixels, TaskMap
from planktonray.store.manifest import File, Manifest, covering
from planktonray.store.sql.corrections import corrected_images
from planktonray.store.sql.database import connect, literal
from planktonray.store.storage import Store
from planktonray.store.writer import among

_READERS = 4


@dataclass(frozen=True, eq=False)
class _Search:
    store: Store
    queries: Array
    count: int
    period: Selection
    moved: pa.Table  # bin_id and corrected time

    def may_hold(self, file: File) -> bool:
        since, until = (time and time.isoformat() for time in (self.period.since, self.period.until))
        return bool(len(self.moved)) or not (
            (since and (file.last or "") < since) or (until and (file.first or "~") >= until)
        )

    def best(self, rows: pa.Table) -> pa.Table:
        if self.period != Selection():
            time = pc.coalesce(self.moved["time"].take(pc.index_in(rows["bin_id"], self.moved["bin_id"])), rows["time"])
            rows = rows.set_column(rows.schema.get_field_index("time"), "time", time)
            rows = rows.filter(pc.field("time") >= self.period.since) if self.period.since else rows
            rows = rows.filter(pc.field("time") < self.period.until) if self.period.until else rows
        rows = rows.select(["image_id", "bin_id", "time", "similarity"])
        order = [("similarity", "descending"), ("image_id", "ascending")]
        return rows.take(pc.select_k_unstable(rows, self.count, order)) if len(rows) else rows


def find_similar(
    store: Store,
    manifest: Manifest,
    tasks: TaskMap,
    feature_set: str,
    ids: Sequence[str],
    images: Sequence[Pixels],
    count: int,
    period: Selection,
) -> pa.Table:
    """By the cosine to the nearest of the examples, which are stored images or pixels."""
    corrections = store.read_all(manifest, "corrections", columns=["bin_id", "time"])
    search = _Search(
        store, _queries(store, manifest, feature_set, ids, images), count + len(ids), period, corrections.drop_null()
    )
    files = list(filter(search.may_hold, manifest.select("features", feature_set)))
    arrays = load_index(store, manifest, feature_set) if sum(file.rows for file in files) >= FEWEST_VECTORS else {}
    live = set(map(file_id, files))
    packs = [pack for pack in manifest.select("index", feature_set) if arrays and live & set(pack.made_from.split())]
    packed = {name for pack in packs for name in pack.made_from.split()}
    widening = 1 + count * 2000 // max(1, sum(pack.rows for pack in packs))  # many look-alikes lie in more cells

    def in_pack(pack: File) -> pa.Table:
        rows = search_pack(store, arrays, search.queries, pack, widening)
        return search.best(rows.filter(among(rows["file"], live & set(pack.made_from.split()))))

    def found() -> Iterator[pa.Table]:
        with ThreadPoolExecutor(_READERS) as pool:
            yield from pool.map(in_pack, packs)
        if others := [file for file in files if file_id(file) not in packed]:
            yield from tasks(_in_vectors, search, others)

    best = None
    for rows in found():
        best = rows if best is None else search.best(pa.concat_tables([best, rows]))
    if best is None:
        raise InputError("No stored image is from that period.")
    return _described(store, manifest, best.filter(pc.invert(among(best["image_id"], ids))), count)


def _queries(store: Store, manifest: Manifest, feature_set: str, ids: Sequence[str], images: Sequence[Pixels]) -> Array:
    if feature_set not in manifest.feature_sets:
        raise InputError(f"The store has no {feature_set} vectors.")
    stored, found = find_vectors(
        store, manifest, [feature_set], pa.chunked_array([ids], pa.string()), [None, *map(time_in, ids)] if ids else []
    )
    if not found.all():
        raise InputError(
            f"The store has no {feature_set} vector for {ids[int(found.argmin())]}, and no file has that name."
        )
    given = [encoder_factory(store, manifest, feature_set, None).build("cpu").encode(images)] if images else []
    return unit_rows(np.concatenate([stored, *given]))


def _in_vectors(search: _Search, file: File) -> pa.Table:
    found = []
    for rows in search.store.chunks(file, ["image_id", "bin_id", "time", "vector"]):
        similarity = (unit_rows(matrix(rows)) @ search.queries.T).max(1)
        found.append(search.best(rows.drop_columns("vector").append_column("similarity", pa.array(similarity))))
    return search.best(pa.concat_tables(found))


def _described(store: Store, manifest: Manifest, best: pa.Table, count: int) -> pa.Table:
    ids = best["image_id"].to_pylist()
    times = [None, *map(time_in, ids)]
    bins = best["bin_id"].drop_null().unique().to_pylist()

    def rows_of(table: str, owner: str | None) -> str:
        files = covering(manifest.select(table, owner), times)
        raw, single = (db.scan(table, [file for file in files if file.raw == flag]) for flag in (True, False))
        # A list of constants lets DuckDB pass over most row groups.
        in_bins = f"bin_id IN ({', '.join(map(literal, bins))})" if bins else "false"
        return f"(FROM {raw} WHERE {in_bins} UNION ALL BY NAME FROM {single})"

    with connect(store) as db:
        db.define(
            best=best.select(["image_id", "similarity"]),
            images=corrected_images(rows_of("images", None), db.stored(manifest, "corrections"), keep_skipped=True),
            scores=rows_of("scores", manifest.current_bank or ""),
            labels=db.stored(manifest, "labels"),
        )
        return db.table(f"""
            SELECT image_id, similarity, i.time, label, nearest_class, is_anomaly, source
            FROM best JOIN images i USING (image_id) LEFT JOIN labels USING (image_id) LEFT JOIN scores USING (image_id)
            ORDER BY similarity DESC, image_id LIMIT {count}""")
