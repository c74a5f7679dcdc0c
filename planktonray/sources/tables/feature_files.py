"""The feature files of WHOI's ifcb-features and ifcb-analysis, which hold each ROI's sizes in pixels."""

import re

from planktonray.errors import InputError
from planktonray.records import Reject
from planktonray.sources.ids import BinId, parse_bin_id
from planktonray.sources.tables.parsing import read_table
from planktonray.sources.walk import walk

_NAME = re.compile(r"(.+)_(?:features|fea)(?:_v(\d+))?\.csv", re.IGNORECASE)
_REQUIRED = {"roi_number": ["roi"], "summedBiovolume": ["Biovolume"]}
_OPTIONAL = {
    "summedArea": ["Area"],
    "MajorAxisLength": [],
    "MinorAxisLength": [],
    "maxFeretDiameter": ["FeretDiameter"],
}
_ORDER = ("summedArea", "summedBiovolume", "MajorAxisLength", "MinorAxisLength", "maxFeretDiameter")


def find_feature_files(location: str) -> dict[BinId, tuple[str, str]]:
    """Each bin's file of the highest version, with its stamp."""
    found = []
    for entry in walk(location):
        if isinstance(entry, Reject):
            raise InputError(f"{entry.source}: {entry.reason}.")
        if (match := _NAME.fullmatch(entry.name)) and (bin_id := parse_bin_id(match[1].upper())):
            found.append((int(match[2] or 0), entry.location, entry.stamp, bin_id))
    if not found:
        raise InputError(f"{location} holds no file named as BIN_features_v4.csv or BIN_fea_v4.csv are.")
    return {bin_id: (path, stamp) for _, path, stamp, bin_id in sorted(found, key=lambda one: one[:2])}


def read_feature_file(location: str) -> dict[int, list[float | None]]:
    """By ROI number, as `measure_images` orders them. A ROI with no biovolume is left out."""
    table = read_table(location, _REQUIRED, _OPTIONAL)
    sizes: dict[int, list[float | None]] = {}
    for row, (number, *values) in enumerate(
        zip(table.numbers("roi_number", whole=True), *map(table.numbers, _ORDER), strict=True)
    ):
        if not number or number > 10**9 or sizes.setdefault(int(number), values) != values:
            raise table.fault(row, "roi_number", "is no ROI's number, or occurs twice")
        if not 0 <= (values[1] or 0) < 1e30:
            raise table.fault(row, "summedBiovolume", "is no volume")
    return {number: values for number, values in sizes.items() if values[1] is not None}
