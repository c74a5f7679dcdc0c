"""Measuring a stored bank on test images, at its own thresholds."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray import defaults
from planktonray.cluster.session import Cluster
from planktonray.detectors.measuring.metrics import Cell, measure
from planktonray.detectors.measuring.trials import Outcome
from planktonray.errors import InputError
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.labels.sampling import draw_labels, gather, with_label_map
from planktonray.pipeline.training.evaluate import record
from planktonray.records import ANOMALY, Row
from planktonray.store.manifest import File
from planktonray.store.schemas import rows_to_table
from planktonray.store.writer import Writer, among


def measure_bank(writer: Writer, cluster: Cluster, name: str) -> Row:
    """A labelled class that the bank lacks counts as unknown."""
    store, stored = writer.store, writer.manifest.banks[name]
    manifest = with_label_map(writer.manifest, stored.settings.get("label_map", {}))
    drawn = draw_labels(store, manifest, [stored.feature_set], defaults.MAX_PER_CLASS)
    rows = drawn.rows.filter(pc.field("split") == "test")
    rows = rows.filter(pc.invert(among(rows["image_id"], _learned_from(writer, name))))
    if not len(rows):
        raise InputError(f"No labelled image is a test image that {name} has not seen.")
    bank = load_bank(store, manifest, name)
    sample = gather(store, manifest, cluster, stored.feature_set, replace(drawn, rows=rows))
    sample = replace(sample, classes=list(dict.fromkeys([*sample.classes, *stored.classes])))
    class_ids = np.array([sample.classes.index(label) for label in stored.classes])
    found = bank.predict(sample.x, sample.sizes_of(np.arange(len(rows))))
    outcome = Outcome((), class_ids, class_ids[found.nearest], found.margins, found.margins, 0, 1)
    average, *classes = measure(sample, Cell(own_thresholds=True), [outcome])

    predicted = np.where(found.margins < 0, ANOMALY, np.array(stored.classes)[found.nearest])
    pairs = Counter(zip(rows["label"].to_pylist(), predicted.tolist(), strict=True))
    matrix = [{"bank": name, "true_class": a, "predicted_class": b, "images": n} for (a, b), n in sorted(pairs.items())]
    writer.put("confusions", rows_to_table("confusions", matrix), name)
    keys = {"bank": name, "feature_set": stored.feature_set, "split": "test"}
    keys |= {setting: stored.settings[setting] for setting in ("detector", "accept")}
    return record(writer, [keys | average | {"classes": [keys | row for row in classes]}])[0]


def _learned_from(writer: Writer, name: str) -> pa.ChunkedArray:
    """The labels as they were then. An image may have been moved to a test folder since."""
    path = writer.manifest.banks[name].labels
    with writer.store.errors(f"read the labels of {name}"):
        size = writer.store.fs.size(f"{writer.store.root}/{path}")
    labels = writer.store.read("labels", [File("labels", path, 0, size, 0)], ["image_id", "split"])
    return labels.filter(pc.field("split") != "test")["image_id"]
