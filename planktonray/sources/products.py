"""Other programs' files of one bin each: WHOI's features, and a classifier's scores."""

import io
import re

import numpy as np

from planktonray.errors import InputError
from planktonray.records import ANOMALY, UNCLASSIFIED, Reject, Row
from planktonray.sources.files.layout import clean_label
from planktonray.sources.ids import BinId, parse_bin_id
from planktonray.sources.tables.parsing import read_bytes, read_table
from planktonray.sources.walk import walk

_NAMES = {
    "sizes": (
        re.compile(r"(.+)_(?:features|fea)(?:_v(\d+))?\.csv", re.IGNORECASE),
        "BIN_features_v4.csv or BIN_fea_v4.csv",
    ),
    "predictions": (re.compile(r"(.+)_class(?:_v(\d+))?\.h5", re.IGNORECASE), "BIN_class.h5"),
}
_REQUIRED = {"roi_number": ["roi"], "biovolume_px": ["summedBiovolume", "Biovolume"]}
_OPTIONAL = {
    "area_px": ["summedArea", "Area"],
    "major_axis_px": ["MajorAxisLength"],
    "minor_axis_px": ["MinorAxisLength"],
    "length_px": ["maxFeretDiameter", "FeretDiameter"],
}
_MOST_SCORES = 2**27


def find_products(location: str, kind: str) -> dict[BinId, tuple[str, str]]:
    """Each bin's file of the highest version, with its stamp. One with no number is of version 3."""
    found, (pattern, example) = [], _NAMES[kind]
    for entry in walk(location):
        if isinstance(entry, Reject):
            raise InputError(f"{entry.source}: {entry.reason}.")
        if (match := pattern.fullmatch(entry.name)) and (bin_id := parse_bin_id(match[1].upper())):
            found.append((int(match[2] or 3), entry.location, entry.stamp, bin_id))
    if not found:
        raise InputError(f"{location} holds no file with a name like {example}.")
    return {bin_id: (path, stamp) for _, path, stamp, bin_id in sorted(found, key=lambda one: one[:2])}


def read_sizes(location: str) -> dict[int, Row]:
    """By ROI number. A ROI with no biovolume is left out."""
    table = read_table(location, _REQUIRED, _OPTIONAL)
    columns, sizes = {name: table.numbers(name) for name in ("biovolume_px", *_OPTIONAL)}, dict[int, Row]()
    for row, number in enumerate(table.numbers("roi_number", whole=True)):
        values = {name: column[row] for name, column in columns.items()}
        if not number or number > 10**9 or sizes.setdefault(int(number), values) != values:
            raise table.fault(row, "roi_number", "is no ROI's number, or occurs twice")
        if wrong := [name for name, value in values.items() if not 0 <= (value or 0) < 1e30]:
            raise table.fault(row, wrong[0], "is no size")
    return {number: values for number, values in sizes.items() if values["biovolume_px"] is not None}


def read_predictions(location: str) -> dict[int, Row]:
    """By ROI number: the class after the file's own thresholds if it has any, and the best class with its score."""
    import h5py

    data = read_bytes(location)
    try:
        with h5py.File(io.BytesIO(data)) as file:
            matrix = file["output_scores" if "output_scores" in file else "scores"]
            read = [file[name] for name in ("class_labels", "roi_numbers", "class_name") if name in file]
            if any(one.size > _MOST_SCORES or one.external or one.is_virtual for one in (matrix, *read)):
                raise ValueError(f"it has more than {_MOST_SCORES:,} values, or keeps them in other files")
            names = _texts(file["class_labels"][:] if "class_labels" in file else matrix.attrs["class_labels"])
            numbers = file["roi_numbers"][:].astype(int).tolist()
            scores = np.nan_to_num(matrix[:].astype(np.float32)).reshape(len(numbers), len(names))
            best = [names[index] for index in scores.argmax(1)]
            final = _texts(file["class_name"][:]) if "class_name" in file else best
            rows = zip(numbers, final, best, scores.max(1).tolist(), strict=True)
            return {
                number: {
                    "class": ANOMALY if name.lower() == UNCLASSIFIED else name,
                    "nearest_class": top,
                    "probability": score,
                }
                for number, name, top, score in rows
            }
    except Exception as error:  # h5py raises many types on damaged bytes
        raise InputError(f"{location} is no file of class scores ({type(error).__name__}: {error}).") from None


def _texts(values: np.ndarray) -> list[str]:
    return [clean_label(one.decode() if isinstance(one, bytes) else str(one)) for one in values]
