"""A candidate beside the current bank, class by class."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray import defaults
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.labels.sampling import draw_labels
from planktonray.pipeline.vectors import predict_stored
from planktonray.records import ANOMALY, Array, Row
from planktonray.store.schemas import rows_to_table
from planktonray.store.sql.database import connect
from planktonray.store.writer import Writer

_FILES, _IMAGES = 8, 8000  # of the archive, to compare shares on


def held_out_images(writer: Writer, banks: list[str]) -> pa.Table:
    sets = [writer.manifest.banks[name].feature_set for name in banks]
    rows = draw_labels(writer.store, writer.manifest, sets, defaults.MAX_PER_CLASS, by_year=True).rows
    return rows.filter(pc.field("split") == "test")


def predictions(writer: Writer, name: str, rows: pa.Table) -> Array:
    """The bank's own answer for each image, or None where it has no vector."""
    answers = np.full(len(rows), None, object)
    if len(rows):
        bank = load_bank(writer.store, writer.manifest, name)
        has_vector, found = predict_stored(writer.store, writer.manifest, name, bank, rows)
        answers[has_vector] = np.where(found.margins < 0, ANOMALY, np.array(bank.model.classes)[found.nearest])
    return answers


def compare_by_class(writer: Writer, candidate: str, current: str | None) -> None:
    banks = {"": candidate} | ({"_before": current} if current else {})
    tests, water = held_out_images(writer, list(banks.values())), _archive_sample(writer, candidate)
    labels = tests["label"].to_numpy()
    classes = sorted({label for name in banks.values() for label in writer.manifest.banks[name].classes})
    rows: list[Row] = [
        {"bank": candidate, "against": current, "class": name, "test_images": int((labels == name).sum())}
        for name in (*classes, ANOMALY)
    ]
    for suffix, name in banks.items():
        on_tests, on_water = predictions(writer, name, tests), predictions(writer, name, water)
        judged = np.count_nonzero(on_water)
        for row in rows:
            own = on_tests[labels == row["class"]]
            row[f"sensitivity{suffix}"] = float((own == row["class"]).mean()) if len(own) else None
            row[f"share{suffix}"] = float((on_water == row["class"]).sum() / judged) if judged else None
    writer.put("comparisons", rows_to_table("comparisons", rows), candidate)


def _archive_sample(writer: Writer, bank: str) -> pa.Table:
    """From a few files that are spread over the years, so that few are read."""
    manifest = writer.manifest
    files = [
        file for file in manifest.select("features", manifest.leader(manifest.banks[bank].feature_set)) if file.part
    ]
    files = sorted(files, key=lambda file: file.first or "")[:: len(files) // _FILES + 1]
    with connect(writer.store) as db:
        vectors = db.scan("features", files)
        return db.table(f"SELECT image_id, time FROM {vectors} WHERE archive ORDER BY md5(image_id) LIMIT {_IMAGES}")
