"""Labels from a CSV table, manual annotation `.mat` files and EcoTaxa exports."""

import io
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl

import numpy as np

from planktonray.errors import InputError
from planktonray.records import UNCLASSIFIED, Reject
from planktonray.sources.files.images import IMAGE_SUFFIXES
from planktonray.sources.files.layout import clean_label
from planktonray.sources.ids import parse_name, roi_id
from planktonray.sources.listing import is_ecotaxa_table
from planktonray.sources.tables.ecotaxa import read_ecotaxa
from planktonray.sources.tables.parsing import Table, read_bytes, read_table
from planktonray.sources.walk import Entry, walk

Labels = Iterator[tuple[str, str]]  # image id and label
_IDS = ["roi_id", "pid", "file_name", "image_name", "image_path", "file", "path", "url", "link", "image", "id"]
_SAID = ["manual_label", "manual_class", "true_label", "true_class", "validated_class", "annotation"]  # by a person
_CLASSES = ["class", "class_name", "class_label", "taxon", "category", "species"]  # which may be a classifier's
_COLUMNS = {
    "image_id": _IDS,
    "bin_id": ["bin", "sample_name", "sample", "sample_id"],
    "roi_number": ["roi", "roi_num", "target"],
    "said": ["label", *_SAID],
    "predicted": _CLASSES,
    "is_manual": ["manual"],
    "verified": ["validated", "is_validated", "reviewed"],
    "score": [
        "probability",
        "prob",
        "confidence",
        "class_score",
        "class_name_auto",
        "classifier",
        "classifier_name",
        "model",
    ],
}
_LINK = re.compile(
    r"https?://.*?(?:/(?P<bin>[^/]+)/(?P<number>\d+)\.html|/(?P<name>[^/]+)\.(?:html|png|jpg))(?:[?#].*)?",
    re.IGNORECASE,
)


def read_labels(location: str) -> tuple[dict[str, str], list[Reject]]:
    """From one file, or from the `.mat` files and EcoTaxa tables in a folder or zip. A bad one costs itself."""
    labels: dict[str, str] = {}
    recognised, failed = False, []
    for entry in walk(location):
        if isinstance(entry, Reject):
            raise InputError(f"{entry.source}: {entry.reason}.")
        try:
            pairs = _read(entry, entry.location == location)
        except InputError as error:
            if entry.location == location:
                raise
            pairs = []
            failed.append(Reject(entry.location, "labels", str(error).removeprefix(entry.location).lstrip(", ")))
        recognised |= pairs is not None
        for image_id, label in pairs or ():
            if labels.setdefault(image_id, label).lower() != label.lower():
                raise InputError(f"{entry.location} labels {image_id} both {labels[image_id]} and {label}. Keep one.")
    if not recognised:
        raise InputError(
            f"{location} holds no .mat annotations and no EcoTaxa table. Give class folders to `run --labels`."
        )
    return labels, failed


def _read(entry: Entry, is_named: bool) -> list[tuple[str, str]] | None:
    name = entry.name.lower()
    if name.endswith(".mat") and (is_named or (parse_name(entry.name[:-4]).bin and "_class" not in name)):
        return list(_manual(entry.location, entry.name[:-4]))
    if is_ecotaxa_table(name) or (
        is_named and b"object_annotation_status" in read_bytes(entry.location)[:100_000].lower()
    ):
        return [(plain_image_id(one.object_id), one.label) for one in read_ecotaxa(entry.location, True) if one.label]
    return list(_table(entry.location)) if is_named else None


def plain_image_id(text: str) -> str:
    """From an id, a file name or a Dashboard's link."""
    if (
        "://" in text
        and {"bin", "image"} <= (asked := dict(parse_qsl(text.partition("?")[2].partition("#")[0]))).keys()
    ):
        text = f"{asked['bin']}_{asked['image']}"
    elif link := _LINK.fullmatch(text):
        text = link["name"] or f"{link['bin']}_{link['number']}"
    name = text.replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    name = stem if suffix.lower() in IMAGE_SUFFIXES else name
    facts = parse_name(name.upper())
    return roi_id(facts.bin.text, facts.roi) if facts.bin and facts.roi is not None else name


def _table(location: str) -> Labels:
    table = read_table(location, {"label": _SAID + _CLASSES}, _COLUMNS)
    ids, numbers = table.filled("image_id"), table.numbers("roi_number", whole=True)
    for row, (named, number) in enumerate(zip(table.filled("bin_id"), numbers, strict=True)):
        found = next(filter(None, (parse_name((text or "").upper()).bin for text in (named, ids[row]))), None)
        ids[row] = roi_id(found.text, int(number)) if found and number else ids[row]
    if "image_id" not in table.columns and not {"bin_id", "roi_number"} <= table.columns.keys():
        raise InputError(
            f"{location} has no header row with the columns image_id and label, or bin, roi_number and label."
        )
    for row, (text, label, counts) in enumerate(zip(ids, table.names("label"), _by_a_person(table), strict=True)):
        if label and counts and not text:
            raise table.fault(row, "label", "belongs to no image: its id is empty")
        if label and counts and text:
            yield plain_image_id(text), clean_label(label)


def _by_a_person(table: Table) -> list[bool | None]:
    if "is_manual" in table.columns:
        return table.flags("is_manual")
    # Scores belong to the label, unless there is a column of predicted classes for them to belong to.
    may_be_predicted = "said" not in table.columns or ("score" in table.columns and "predicted" not in table.columns)
    if "verified" in table.columns and may_be_predicted:
        return table.flags("verified")
    if "score" in table.columns and "said" not in table.columns:
        raise InputError(
            f"{table.source} has scores beside its classes, so those may be predictions, which are no labels. "
            "If a person has checked them, name the column `label`, or mark the checked rows in a column `verified`."
        )
    return [True] * len(table.lines)


def _manual(location: str, stem: str) -> Labels:
    from scipy.io import loadmat

    if not (bin_id := parse_name(stem).bin):
        raise InputError(f"{location} is not named after a bin, so its ROIs are unknown.")
    data = read_bytes(location)
    try:
        content = loadmat(io.BytesIO(data), simplify_cells=True)
        rows = np.atleast_2d(content["classlist"]).astype(float)
        lists = {1: _names(content["class2use_manual"])}
        # Before 2015 a class could be subdivided in a further column, whose title names it.
        lists |= {
            n: _names(content[key]) for n in range(3, rows.shape[1]) if (key := f"class2use_sub{n + 1}") in content
        }
        titles = dict(enumerate(_names(content.get("list_titles", []))))
        indices = {int(row[0]): {n: int(row[n]) for n in lists if np.isfinite(row[n])} for row in rows if len(row)}
    except Exception as error:  # scipy raises many types on damaged bytes
        raise InputError(f"{location} is not a manual annotation file ({type(error).__name__}: {error}).") from None
    # Every image starts in the default class, so that class mostly means that nobody looked.
    unseen = {"", UNCLASSIFIED, *map(str.lower, _names(content.get("default_class_original", [])))}
    for number, chosen in indices.items():
        label = ""
        for column, index in chosen.items():
            if not 1 <= index <= len(lists[column]):
                raise InputError(
                    f"{location} gives ROI {number} class {index}, and names only {len(lists[column])} classes."
                )
            name, divided = lists[column][index - 1], titles.get(column, label)
            if column == 1 or (label.lower() in ("", divided.lower()) and not name.lower().startswith("not_")):
                label = name
        if label.lower() not in unseen:
            yield roi_id(bin_id.text, number), label


def _names(cells: object) -> list[str]:
    return [clean_label(name) if isinstance(name, str) else "" for name in np.atleast_1d(np.asarray(cells, object))]
