"""Labels from a CSV table, manual annotation `.mat` files and EcoTaxa exports."""

import codecs
import io
import re
from collections.abc import Iterator

import numpy as np

from planktonray.errors import InputError
from planktonray.records import UNCLASSIFIED, Reject
from planktonray.sources.files.images import IMAGE_SUFFIXES
from planktonray.sources.files.layout import clean_label
from planktonray.sources.ids import parse_name, roi_id
from planktonray.sources.tables.parsing import Table, parse_table, read_bytes, read_table
from planktonray.sources.walk import walk

Labels = Iterator[tuple[str, str]]  # image id and label
_ECOTAXA: dict[str, list[str]] = {"object_id": [], "object_annotation_category": [], "object_annotation_status": []}


def read_labels(location: str) -> dict[str, str]:
    """From one file, or from the `.mat` files and EcoTaxa tables in a folder or zip."""
    labels: dict[str, str] = {}
    recognised = False
    for entry in walk(location):
        if isinstance(entry, Reject):
            raise InputError(f"{entry.source}: {entry.reason}.")
        name, named = entry.name.lower(), entry.location == location
        if name.endswith(".mat") and (named or (parse_name(entry.name[:-4]).bin and "_class" not in name)):
            pairs = _manual(entry.location, entry.name[:-4])
        elif (name.startswith("ecotaxa") and name.endswith((".tsv", ".txt"))) or (named and _is_ecotaxa(location)):
            pairs = _ecotaxa(entry.location)
        elif named:
            pairs = _pairs(
                read_table(
                    location, {"image_id": ["roi_id", "pid", "id", "image"], "label": ["class", "taxon", "category"]}
                ),
                "image_id",
                "label",
            )
        else:
            continue
        recognised = True
        for image_id, label in pairs:
            if labels.setdefault(image_id, label).lower() != label.lower():
                raise InputError(f"{entry.location} labels {image_id} both {labels[image_id]} and {label}. Keep one.")
    if not recognised:
        raise InputError(
            f"{location} holds no .mat annotations and no EcoTaxa table. Give class folders to `run --labels`."
        )
    return labels


def plain_image_id(text: str) -> str:
    """From an id, a file name or a Dashboard link."""
    name = text.replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    name = stem if suffix.lower() in IMAGE_SUFFIXES else name
    facts = parse_name(name.upper())
    return roi_id(facts.bin.text, facts.roi) if facts.bin and facts.roi is not None else name


def _pairs(table: Table, id_column: str, label_column: str) -> Labels:
    for row, (text, label) in enumerate(zip(table.filled(id_column), table.names(label_column), strict=True)):
        if label and not text:
            raise table.fault(row, id_column, "is empty")
        if label and text:
            yield plain_image_id(text), clean_label(label)


def _is_ecotaxa(location: str) -> bool:
    return b"object_annotation_status" in read_bytes(location)[:100_000].lower()


def _ecotaxa(location: str) -> Labels:
    data = read_bytes(location)
    try:  # the format's own rule
        text = data.decode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "latin-1")
    except UnicodeDecodeError:
        raise InputError(f"{location} is marked as UTF-8 and is not.") from None
    table = parse_table(text, location, _ECOTAXA, {})
    categories = table.columns["object_annotation_category"]
    for row, status in enumerate(table.texts("object_annotation_status")):
        if status.lower() != "validated":  # a prediction is no label
            categories[row] = ""
        elif re.search("[\xc2-\xf4][\x80-\xbf]", categories[row]):
            raise table.fault(row, "object_annotation_category", "is garbled; save the file with a byte-order mark")
    return _pairs(table, "object_id", "object_annotation_category")


def _manual(location: str, stem: str) -> Labels:
    from scipy.io import loadmat

    if not (bin_id := parse_name(stem).bin):
        raise InputError(f"{location} is not named after a bin, so its ROIs are unknown.")
    data = read_bytes(location)
    try:
        content = loadmat(io.BytesIO(data), simplify_cells=True)
        names = [
            clean_label(name) if isinstance(name, str) else "" for name in np.atleast_1d(content["class2use_manual"])
        ]
        rows = np.atleast_2d(content["classlist"]).astype(float)
        manual = [(int(row[0]), int(row[1])) for row in rows if len(row) and np.isfinite(row[1])]
    except Exception as error:  # scipy raises many types on damaged bytes
        raise InputError(f"{location} is not a manual annotation file ({type(error).__name__}: {error}).") from None
    # Every image starts in the default class, so that class mostly means that nobody looked.
    unseen = {
        "",
        UNCLASSIFIED,
        *(str(name).lower() for name in np.atleast_1d(content.get("default_class_original", []))),
    }
    for number, index in manual:
        if not 1 <= index <= len(names):
            raise InputError(f"{location} gives ROI {number} class {index}, and names only {len(names)} classes.")
        if names[index - 1].lower() not in unseen:
            yield roi_id(bin_id.text, number), names[index - 1]
