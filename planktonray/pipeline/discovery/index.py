"""Keeping the search index of a large store up to date, and searching it."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from planktonray.cluster.session import Cluster
from planktonray.detectors.sample import Arrays
from planktonray.grouping import index
from planktonray.pipeline.byte_columns import byte_column, byte_matrix
from planktonray.pipeline.discovery.packs import Packing, refresh_packs
from planktonray.pipeline.vectors import matrix
from planktonray.records import Array
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

FEWEST_VECTORS = 100_000  # fewer are searched exactly in about a second
_FITTED_VALUES, _FITTED_FILES, _REFIT_GROWTH = 2**25, 64, 10


def refresh_index(writer: Writer, cluster: Cluster, feature_set: str) -> None:
    store, manifest = writer.store, writer.manifest
    arrays, vectors = load_index(store, manifest, feature_set), manifest.rows("features", feature_set)
    if not arrays and vectors < FEWEST_VECTORS:
        return
    if not arrays or vectors > _REFIT_GROWTH * arrays["vectors"][0]:
        arrays = index.fit_index(_sample(store, manifest, feature_set)) | {"vectors": np.array([vectors])}
        writer.put_blob(
            "index_axes", feature_set, safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        )
        writer.swap(manifest.select("index", feature_set), [])
    refresh_packs(
        writer, cluster, Packing("index", feature_set, feature_set, _encode, (store, arrays), _by_cell), "Indexing"
    )


def load_index(store: Store, manifest: Manifest, feature_set: str) -> Arrays:
    files = manifest.select("index_axes", feature_set)
    return safetensors.numpy.load(store.read_blob(files[0])) if files else {}


def _sample(store: Store, manifest: Manifest, feature_set: str) -> Array:
    """From files that are spread over the years."""
    files = sorted(manifest.select("features", feature_set), key=lambda file: file.first or "")
    files = files[:: -(-len(files) // _FITTED_FILES)]
    step = -(-sum(file.rows for file in files) * manifest.width(feature_set) // _FITTED_VALUES)
    return np.concatenate([matrix(rows)[::step].copy() for file in files for rows in store.chunks(file, ["vector"])])


def _encode(shared: tuple[Store, Arrays], file: File) -> Iterator[pa.Table]:
    store, arrays = shared
    for rows in store.chunks(file, ["image_id", "bin_id", "time", "vector"]):
        cells, codes, factors, along_mean = index.encode(arrays, matrix(rows))
        columns = [*rows.columns[:3], cells.astype(np.int32), byte_column(codes), factors, along_mean]
        yield pa.table(columns, SCHEMAS["index"].names[:-1])


def _by_cell(rows: pa.Table) -> Iterator[pa.Table]:
    """A row group for each cell. The file's metadata lists them."""
    order = np.argsort(cells := rows["cell"].to_numpy(), kind="stable")
    present, starts = np.unique(cells[order], return_index=True)
    rows = rows.combine_chunks().replace_schema_metadata({"cells": json.dumps(present.tolist())})
    return (rows.take(own) for own in np.split(order, starts[1:]))


def search_pack(store: Store, arrays: Arrays, queries: Array, pack: File, widening: int) -> pa.Table:
    """The rows near the queries, with `similarity` to the nearest."""
    wanted = index.cells_near(arrays, queries, widening)
    with store.reading(pack), store.open(pack) as handle:
        parquet = pq.ParquetFile(handle)
        cells = json.loads(parquet.schema_arrow.metadata[b"cells"])
        rows = parquet.read_row_groups([group for group, cell in enumerate(cells) if cell in wanted], use_threads=False)
    codes = byte_matrix(rows["code"], arrays["axes"].shape[1], np.int8)
    found = index.cosines(arrays, queries, codes, rows["factor"].to_numpy(), rows["along_mean"].to_numpy())
    return rows.select(["image_id", "bin_id", "time", "file"]).append_column(
        "similarity", pa.array(found.max(1).clip(-1, 1))
    )
