"""Reading stored vectors back as matrices."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import pairwise, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from planktonray.detectors.bank import Bank, Prediction
from planktonray.features.recipes import members
from planktonray.records import Array, TaskMap, serial_map
from planktonray.sources.ids import parse_name
from planktonray.store.manifest import File, Manifest, covering
from planktonray.store.sql.database import connect
from planktonray.store.storage import Store


def matrix(rows: pa.Table) -> Array:
    column = rows["vector"]
    column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which would copy even one
    return column.flatten().to_numpy().reshape(len(column), column.type.list_size)


def vector_column(vectors: Array, is_rounded: bool) -> pa.Array:
    """Rounded vectors go through a dictionary, which Arrow reads five times faster into float32 than into float16."""
    values = vectors.astype(np.float32 if is_rounded else np.float16, copy=False)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), vectors.shape[1])


def time_in(name: str) -> datetime | None:
    """The time under which the rows of a raw bin are filed, from its id or one of its ROI ids."""
    found = parse_name(name).bin
    return found.time if found else None


def files_holding(manifest: Manifest, table: str, owner: str | None, names: Iterable[str]) -> list[File]:
    """The files that can hold images of these bins or with these ids."""
    return covering(manifest.select(table, owner), [None, *map(time_in, names)])


def pick_vectors(request: tuple[Store, pa.Array], file: File) -> tuple[Array, Array | None]:
    """The positions in `ids` that this file has vectors for, and those vectors."""
    store, ids = request
    positions, vectors = [], []
    with store.reading(file), store.open(file) as handle:
        parquet = pq.ParquetFile(handle)
        found = pc.index_in(parquet.read(["image_id"])["image_id"], ids).fill_null(-1).to_numpy()
        for group in range(parquet.num_row_groups):
            here, found = np.split(found, [parquet.metadata.row_group(group).num_rows])
            if (wanted := here >= 0).any():
                positions.append(here[wanted])
                vectors.append(matrix(parquet.read_row_group(group, ["vector"]))[wanted])
    return (np.concatenate(positions), np.concatenate(vectors)) if positions else (np.empty(0, int), None)


def find_vectors(
    store: Store,
    manifest: Manifest,
    feature_sets: Sequence[str],
    ids: pa.ChunkedArray,
    times: Collection[datetime | None] | None,
    tasks: TaskMap = serial_map,
) -> tuple[Array, Array]:
    """A row for each id with these sets' vectors side by side, and which have all. `times` narrow the search."""
    edges = np.cumsum([0, *map(manifest.width, feature_sets)])
    vectors, found = np.zeros((len(ids), edges[-1]), np.float16), np.zeros((len(feature_sets), len(ids)), bool)
    for name, has, (start, end) in zip(feature_sets, found, pairwise(edges), strict=True):
        files = manifest.select("features", name)
        files = files if times is None else covering(files, times)
        for positions, picked in tasks(pick_vectors, (store, ids.combine_chunks()), files):
            if picked is not None:
                vectors[positions, start:end], has[positions] = picked, True
    return vectors, np.logical_and.reduce(found)


def bank_vectors(store: Store, manifest: Manifest, bank: str, rows: pa.Table) -> tuple[Array, Array]:
    """The same for the sets that a bank judges by. `rows` has image_id, and may have time to narrow the search."""
    sets = members(manifest.banks[bank].feature_set)
    return find_vectors(store, manifest, sets, rows["image_id"], filing_times(rows))


def filing_times(rows: pa.Table) -> set[datetime | None]:
    """An image is filed under the time in its id, even where the user has corrected that."""
    times = rows["time"].to_pylist() if "time" in rows.column_names else repeat(None)
    return {time_in(image_id) or time for image_id, time in zip(rows["image_id"].to_pylist(), times, strict=False)}


def scored_vectors(store: Store, manifest: Manifest, bank: str, rows: pa.Table) -> Array:
    """The vectors behind some of a bank's scores."""
    return bank_vectors(store, manifest, bank, rows)[0]


def image_sizes(store: Store, manifest: Manifest, ids: pa.ChunkedArray, times: Collection[datetime | None]) -> Array:
    """(images, 2) widths and heights, or NaN. The images are filed under `times`."""
    dated = sorted(filter(None, times))
    within = f"time BETWEEN '{dated[0]}' AND '{dated[-1]}'" if dated and None not in times else "true"
    with connect(store) as db:
        db.define(wanted=pa.table({"image_id": ids}))
        images = db.scan("images", covering(manifest.select("images"), times))
        rows = db.table(
            f"SELECT image_id, width, height FROM {images} SEMI JOIN wanted USING (image_id) WHERE {within}"
        )
    found = rows.take(pc.index_in(ids, rows["image_id"]))
    return np.stack([found[side].cast(pa.float32()).to_numpy() for side in ("width", "height")], 1)


def predict_stored(store: Store, manifest: Manifest, name: str, bank: Bank, rows: pa.Table) -> tuple[Array, Prediction]:
    """Which of these images have vectors, and what the bank makes of those."""
    vectors, found = bank_vectors(store, manifest, name, rows)
    sizes = image_sizes(store, manifest, rows["image_id"], filing_times(rows))
    return found, bank.predict(vectors[found], sizes[found])
