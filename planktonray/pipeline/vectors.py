"""Reading stored vectors back as matrices."""

from collections.abc import Callable, Iterable
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from planktonray.records import Array
from planktonray.sources.ids import parse_name
from planktonray.store.manifest import File, Manifest, covering
from planktonray.store.storage import Store


def matrix(rows: pa.Table) -> Array:
    column = rows["vector"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), column.type.list_size)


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
    with store.errors(f"read {file.path}"), store.open(file) as handle:
        parquet = pq.ParquetFile(handle)
        found = pc.index_in(parquet.read(["image_id"])["image_id"], ids).fill_null(-1).to_numpy()
        for group in range(parquet.num_row_groups):
            here, found = np.split(found, [parquet.metadata.row_group(group).num_rows])
            if (wanted := here >= 0).any():
                positions.append(here[wanted])
                vectors.append(matrix(parquet.read_row_group(group, ["vector"]))[wanted])
    return (np.concatenate(positions), np.concatenate(vectors)) if positions else (np.empty(0, int), None)


def fill(out: Array, picks: Iterable[tuple[Array, Array | None]]) -> Array:
    """Write picked vectors into the rows of `out`. Returns which rows were written."""
    written = np.zeros(len(out), bool)
    for positions, vectors in picks:
        if vectors is not None:
            out[positions], written[positions] = vectors, True
    return written


def load_vectors(
    store: Store,
    manifest: Manifest,
    features: str,
    ids: pa.ChunkedArray,
    times: pa.ChunkedArray,
    transform: Callable[[Array], Array] = np.asarray,
) -> Array:
    """The vectors of scored images, those of fused sets side by side. `times` narrow the search."""
    # An image is filed under the time in its id, even where the user has corrected that.
    filed = {time_in(image_id) or time for image_id, time in zip(ids.to_pylist(), times.to_pylist(), strict=True)}
    request, blocks = (store, ids.combine_chunks()), []
    for name in features.split("+"):
        blocks.append(np.zeros((len(ids), manifest.feature_sets[name].dimension), np.float16))
        fill(blocks[-1], (pick_vectors(request, file) for file in covering(manifest.select("features", name), filed)))
    starts = range(0, max(1, len(ids)), 8192)
    return np.concatenate([transform(np.hstack([block[start : start + 8192] for block in blocks])) for start in starts])
