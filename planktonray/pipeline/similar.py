"""Finding an image's look-alikes, one row group at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray.arrays import unit_rows
from planktonray.cluster.session import Cluster
from planktonray.errors import InputError
from planktonray.pipeline.vectors import files_holding, matrix, pick_vectors
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Array
from planktonray.store.manifest import File
from planktonray.store.sql.database import connect
from planktonray.store.storage import Store


def find_similar(store: Store, cluster: Cluster, feature_set: str, image_id: str, count: int) -> pa.Table:
    manifest = store.manifest()
    picks = (
        pick_vectors((store, pa.array([image_id])), file)
        for file in files_holding(manifest, "features", feature_set, [image_id])
    )
    query = next((vectors for _, vectors in picks if vectors is not None), None)
    if query is None:
        raise InputError(f"The store has no {feature_set} vector for {image_id}.")
    files = manifest.select("features", feature_set)
    best = None
    check_visible(cluster, store)
    for found in cluster.map(_search, (store, unit_rows(query)[0], count + 1), files):
        best = _top([found] if best is None else [best, found], count + 1)
    assert best is not None
    ids = best["image_id"].to_pylist()
    with connect(store) as db:
        db.define(
            best=best,
            images=db.scan("images", files_holding(manifest, "images", None, ids)),
            scores=db.scan("scores", files_holding(manifest, "scores", manifest.current_bank or "", ids)),
            labels=db.stored(manifest, "labels"),
        )
        return db.table(
            f"""SELECT image_id, similarity, i.time, label, nearest_class, is_anomaly, source
                FROM best JOIN images i USING (image_id)
                LEFT JOIN labels USING (image_id) LEFT JOIN scores USING (image_id)
                WHERE image_id <> $query ORDER BY similarity DESC, image_id LIMIT {count}""",
            query=image_id,
        )


def _search(shared: tuple[Store, Array, int], file: File) -> pa.Table:
    store, query, count = shared
    found = []
    for rows in store.chunks(file, ["image_id", "vector"]):
        vectors = matrix(rows).astype(np.float32)
        similarity = vectors @ query / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-9)
        found.append(_top([pa.table({"image_id": rows["image_id"], "similarity": similarity})], count))
    return _top(found, count)


def _top(tables: list[pa.Table], count: int) -> pa.Table:
    rows = pa.concat_tables(tables)
    return rows.take(pc.select_k_unstable(rows, count, [("similarity", "descending"), ("image_id", "ascending")]))
