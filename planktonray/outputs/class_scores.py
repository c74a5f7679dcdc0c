"""`_class.h5` files, which the IFCB Dashboard and iRfcb read."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray.detectors.bank import Bank
from planktonray.errors import InputError
from planktonray.outputs.results import replacing
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.vectors import bank_vectors, files_holding
from planktonray.records import UNCLASSIFIED, Array
from planktonray.sources.ids import BinId, parse_bin_id
from planktonray.sources.locations import resolve
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import connect
from planktonray.store.sql.verdicts import verdicts
from planktonray.store.storage import Store
from planktonray.store.writer import among, now

_BINS_AT_ONCE = 20


def export_class_scores(store: Store, manifest: Manifest, name: str, bin_ids: Sequence[str], folder: str) -> int:
    """A file for each of these raw bins that the bank has scored. Returns their number."""
    bank, written = load_bank(store, manifest, name), 0
    with connect(store) as db:
        given = db.table(f"FROM {verdicts(db, manifest, name)}")
    for bin_id, rows, vectors in _bins(store, manifest, name, bin_ids):
        said = given["verdict"].take(pc.index_in(rows["image_id"], given["image_id"])).to_pylist()
        classes, scores = _with_verdicts(bank.model.classes, shares(bank, vectors), said)
        day = f"D{bin_id.time:%Y_%j}" if bin_id.text.startswith("IFCB") else f"D{bin_id.time:%Y%m%d}"
        fs, path = resolve(target := f"{folder}/D{bin_id.time:%Y}/{day}")
        fs.makedirs(path, exist_ok=True)
        with replacing(f"{target}/{bin_id.text}_class.h5") as file:
            file.write(_encode(bin_id.text, name, classes, rows["roi"].to_numpy(), scores))
        written += 1
    return written


def _bins(
    store: Store, manifest: Manifest, bank: str, bin_ids: Sequence[str]
) -> Iterator[tuple[BinId, pa.Table, Array]]:
    found = sorted(filter(None, map(parse_bin_id, set(bin_ids))), key=lambda bin_id: bin_id.time)
    for start in range(0, len(found), _BINS_AT_ONCE):
        batch = {bin_id.text: bin_id for bin_id in found[start : start + _BINS_AT_ONCE]}
        files = [file for file in files_holding(manifest, "scores", bank, batch) if file.raw]
        rows = store.read("scores", files, ["image_id", "bin_id", "time"])
        rows = rows.filter(among(rows["bin_id"], batch))
        vectors, has_vector = bank_vectors(store, manifest, bank, rows)
        if not has_vector.all():
            lacking = rows["bin_id"][int(has_vector.argmin())]
            raise InputError(f"The vectors of {lacking} are lost. `planktonray run` makes them again.")
        numbers = pc.replace_substring_regex(rows["image_id"], "^.*_", "").cast(pa.int32()).to_numpy()
        rows = rows.append_column("roi", pa.array(numbers))
        for text, bin_id in batch.items():
            own = np.flatnonzero(pc.equal(rows["bin_id"], text).to_numpy())
            if len(own := own[np.argsort(numbers[own])]):
                yield bin_id, rows.take(own), vectors[own]


def shares(bank: Bank, vectors: Array) -> Array:
    """Rows that sum to 1, with a last column that is the largest exactly for anomalies. They are no probabilities."""
    scores = bank.model.scores(vectors).astype(np.float64)
    nearest, best = scores.argmax(1), scores.max(1)
    margin = bank.margin(nearest, best).clip(-30, 30)
    margin = np.where(margin < 0, np.minimum(margin, -1e-9), margin)
    weights = np.exp(np.column_stack([(scores - best[:, None]) / bank.spreads[nearest, None], -margin]))
    return weights / weights.sum(1, keepdims=True)


def _with_verdicts(classes: list[str], scores: Array, said: list[str | None]) -> tuple[list[str], Array]:
    """A verdict scores 1. One that names no class of the bank adds a column."""
    further = sorted({name for name in said if name} - set(classes))
    scores = np.insert(scores, [len(classes)] * len(further), 0, axis=1) if further else scores
    classes = classes + further
    for row, name in enumerate(said):
        if name:
            scores[row] = np.arange(scores.shape[1]) == classes.index(name)
    return classes, scores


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
        metadata.attrs["note"] = "output_scores rank the classes; they are not probabilities"
    return buffer.getvalue()
