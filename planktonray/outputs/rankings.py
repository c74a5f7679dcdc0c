"""Each image's classes, the likeliest first."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from planktonray.detectors.settings import KINDS
from planktonray.log import log
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.vectors import predict_stored
from planktonray.store.manifest import Manifest
from planktonray.store.sql.query import require_column
from planktonray.store.storage import Store

_BATCH_BYTES = 2**28


def rankings(store: Store, manifest: Manifest, name: str, selection: pa.RecordBatchReader, top: int) -> pa.Table:
    require_column(selection, "image_id")
    bank = load_bank(store, manifest, name)
    model = bank.model
    value = KINDS[model.detector].score_name
    schema = pa.schema(
        {
            "image_id": pa.string(),
            "rank": pa.int32(),
            "class": pa.string(),
            "probability": pa.float32(),
            value: pa.float32(),
        }
    )
    ids = selection.read_all()["image_id"].cast(pa.string()).drop_null().unique()

    feature_set = manifest.banks[name].feature_set

    def batches() -> Iterator[pa.RecordBatch]:
        size = _BATCH_BYTES // (2 * manifest.width(feature_set))
        for start in range(0, len(ids), size):
            part = ids[start : start + size]
            found, prediction = predict_stored(store, manifest, name, bank, pa.table({"image_id": part}))
            if not found.all():
                lacking = part.filter(~found)
                log.warning(f"{len(lacking):,} images have no {feature_set} vector, such as {lacking[0]}.")
            part, scores, logs = part.filter(found), prediction.class_scores, prediction.log_probabilities
            order = bank.ranked(prediction)[:, :top]
            rows, ranks = np.indices(order.shape).reshape(2, -1)
            classes = pa.array(model.classes).take(order.ravel())
            chances = pa.nulls(len(rows), pa.float32()) if logs is None else np.exp(logs[rows, order.ravel()])
            columns = [part.take(rows), ranks + 1, classes, chances, scores[rows, order.ravel()]]
            yield pa.record_batch(columns, schema=schema)

    return pa.Table.from_batches(batches(), schema)
