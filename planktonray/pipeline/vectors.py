"""Reading stored vectors back as matrices."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import pairwise, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from planktonray.errors import InputError
from planktonray.features.spec import members
from planktonray.records import Array, TaskMap, serial_map
from planktonray.sources.ids import parse_name
from planktonray.store.manifest import File, Manifest, covering
from planktonray.store.storage import Store


class NoVectorError(InputError):
    """An image has not been extracted with a feature set."""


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


def collect_vectors(
    store: Store,
    manifest: Manifest,
    feature_sets: Sequence[str],
    ids: pa.ChunkedArray,
    times: Collection[datetime | None],
    tasks: TaskMap = serial_map,
) -> Array:
    """A row for each id, with these sets' vectors side by side. The images are filed under `times`."""
    edges = np.cumsum([0, *map(manifest.width, feature_sets)])
    collected = np.zeros((len(ids), edges[-1]), np.float16)
    for name, (start, end) in zip(feature_sets, pairwise(edges), strict=True):
        files, found = covering(manifest.select("features", name), times), np.zeros(len(ids), bool)
        for positions, vectors in tasks(pick_vectors, (store, ids.combine_chunks()), files):
            if vectors is not None:
                collected[positions, start:end], found[positions] = vectors, True
        if not found.all():
            raise NoVectorError(f"The store has no {name} vector for {ids[int(found.argmin())]}.")
    return collected


def bank_vectors(
    store: Store, manifest: Manifest, bank: str, ids: pa.ChunkedArray, times: Iterable[datetime | None] | None = None
) -> Array:
    """The vectors that a bank judges these images by. `times` narrows the search for those that are no ROIs."""
    # An image is filed under the time in its id, even where the user has corrected that.
    filed = {time_in(image_id) or time for image_id, time in zip(ids.to_pylist(), times or repeat(None), strict=False)}
    return collect_vectors(store, manifest, members(manifest.banks[bank].feature_set), ids, filed)


def scored_vectors(store: Store, manifest: Manifest, bank: str, rows: pa.Table) -> Array:
    """The vectors behind some of a bank's scores. `rows` has image_id and time."""
    return bank_vectors(store, manifest, bank, rows["image_id"], rows["time"].to_pylist())
