"""`_class.h5` files, which the IFCB Dashboard and iRfcb read."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from planktonray.detectors.bank import Bank, Prediction
from planktonray.errors import InputError
from planktonray.outputs.results import replacing
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.vectors import files_holding, predict_stored
from planktonray.records import ANOMALY, UNCLASSIFIED, Array
from planktonray.sources.ids import BinId, parse_bin_id
from planktonray.sources.locations import make_folder
from planktonray.store.manifest import Manifest
from planktonray.store.sql.corrections import water_bodies
from planktonray.store.sql.database import connect
from planktonray.store.sql.verdicts import verdicts, with_verdicts
from planktonray.store.storage import Store
from planktonray.store.writer import now

_BINS_AT_ONCE, _STEEPNESS = 20, 3


def export_class_scores(store: Store, manifest: Manifest, name: str, bin_ids: Sequence[str], folder: str) -> int:
    """A file for each of these raw bins that the bank has scored. Returns their number."""
    bank, written = load_bank(store, manifest, name), 0
    for bin_id, rows, scores in _bins(store, manifest, name, bank, bin_ids):
        classes, scores = _with_final_classes(bank.model.classes, scores, rows)
        day = f"D{bin_id.time:%Y_%j}" if bin_id.text.startswith("IFCB") else f"D{bin_id.time:%Y%m%d}"
        make_folder(target := f"{folder}/D{bin_id.time:%Y}/{day}")
        with replacing(f"{target}/{bin_id.text}_class.h5") as file:
            file.write(_encode(bin_id.text, name, classes, rows["roi"].to_numpy(), scores))
        written += 1
    return written


def _bins(
    store: Store, manifest: Manifest, name: str, bank: Bank, bin_ids: Sequence[str]
) -> Iterator[tuple[BinId, pa.Table, Array]]:
    found = sorted(filter(None, map(parse_bin_id, set(bin_ids))), key=lambda bin_id: bin_id.time)
    days = store.read_all(manifest, "compositions", name).to_pylist()
    weights = {(row["site"], row["day"]): np.array(row["weights"]) for row in days}
    with connect(store) as db:
        bodies = dict(
            zip(*db.table(f"FROM {water_bodies(db.stored(manifest, 'corrections'))}").to_pydict().values(), strict=True)
        )
        given = db.create(f"FROM {verdicts(db, manifest, name)}")
        for start in range(0, len(found), _BINS_AT_ONCE):
            batch = {bin_id.text: bin_id for bin_id in found[start : start + _BINS_AT_ONCE]}
            files = [file for file in files_holding(manifest, "scores", name, batch) if file.raw]
            rows = db.table(
                f"""SELECT image_id, bin_id, time, class, verified, split_part(image_id, '_', -1)::INT AS roi
                    FROM {with_verdicts(db.scan("scores", files), str(given))}
                    WHERE list_contains($bins, bin_id) ORDER BY roi""",
                bins=list(batch),
            )
            has_vector, prediction = predict_stored(store, manifest, name, bank, rows)
            if not has_vector.all():
                lacking = rows["bin_id"][int(has_vector.argmin())]
                raise InputError(f"The vectors of {lacking} are lost. `planktonray run` makes them again.")
            for text, bin_id in batch.items():
                if len(own := np.flatnonzero(pc.equal(rows["bin_id"], text).to_numpy())):
                    prior = weights.get((bodies.get(text, bin_id.instrument), bin_id.time.date()), np.ones(1))
                    yield bin_id, rows.take(own), _shares(bank, prediction, own, prior)


def _shares(bank: Bank, prediction: Prediction, rows: Array, prior: Array) -> Array:
    """Rows that sum to 1: the classes' probabilities on that day, and a last column that grows below a score of 0."""
    if prediction.log_probabilities is None:
        logs = prediction.class_scores[rows] / bank.spreads[prediction.nearest[rows], None]
    else:
        logs = prediction.log_probabilities[rows] + np.log(prior)
    logs = logs.astype(np.float64) - logs.max(1, keepdims=True)
    return scipy.special.softmax(np.column_stack([logs, -_STEEPNESS * prediction.margins[rows].clip(-10, 10)]), 1)


def _with_final_classes(classes: list[str], scores: Array, rows: pa.Table) -> tuple[list[str], Array]:
    """The largest score is that of the view `scores`. A verdict scores 1, in a further column if the bank lacks it."""
    final = rows["class"].to_pylist()
    further = sorted(set(final) - {*classes, ANOMALY})
    scores = np.hstack([scores[:, :-1], np.zeros((len(scores), len(further))), scores[:, -1:]])
    place = {label: number for number, label in enumerate([*classes, *further, ANOMALY])}
    every, winners = np.arange(len(scores)), np.array([place[label] for label in final])
    scores[every, winners] = scores.max(1) * np.where(scores.argmax(1) == winners, 1, 1.01)
    verified = rows["verified"].to_numpy()
    scores[verified] = np.eye(len(place))[winners[verified]]
    return classes + further, scores / scores.sum(1, keepdims=True)


def _encode(bin_id: str, bank: str, classes: list[str], numbers: Array, scores: Array) -> bytes:
    """The union of WHOI's and SMHI's layouts."""
    import h5py

    # The Dashboard decodes names as ASCII.
    names = np.array([name.encode("ascii", "backslashreplace") for name in (*classes, UNCLASSIFIED)], object)
    text, buffer = h5py.string_dtype("ascii"), io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.create_dataset("output_scores", data=scores, compression="gzip")
        file.create_dataset("output_classes", data=scores.argmax(1).astype(np.float16))
        file.create_dataset("roi_numbers", data=numbers.astype(np.int32))
        file.create_dataset("thresholds", data=np.full(len(names), np.nan))
        file.create_dataset("class_labels", data=names, dtype=text)
        file.create_dataset("class_name", data=names[scores.argmax(1)], dtype=text)
        file.create_dataset("class_name_auto", data=names[scores[:, :-1].argmax(1)], dtype=text)
        file.create_dataset(
            "classifier_name", data=[f"planktonray {bank}".encode("ascii", "backslashreplace")], dtype=text
        )
        metadata = file.create_dataset("metadata", data=h5py.Empty("f"))
        metadata.attrs.update(version="v3", model_id=bank, timestamp=now().isoformat(), bin_id=bin_id)
        metadata.attrs["note"] = "only the ratios between classes are probabilities, not the unclassified column"
    return buffer.getvalue()
