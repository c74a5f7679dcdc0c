"""The IFCB Dashboard's metadata table: corrected times and volumes, and skip flags."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from planktonray.errors import InputError
from planktonray.sources.ids import parse_name
from planktonray.sources.tables.parsing import read_table

_COLUMNS = {
    "time": ["sample_time", "datetime", "timestamp", "date"],
    "ml_analyzed": ["ml_analysed"],
    "skip": [],
    "sample_type": [],
    "latitude": ["lat"],
    "longitude": ["lon", "lng"],
    "depth": [],
}


@dataclass(frozen=True, slots=True)
class Correction:
    """What the table says of one bin. A blank cell gives None, which leaves the bin's value as it is."""

    bin_id: str
    time: datetime | None
    ml_analyzed: float | None
    skip: bool | None
    latitude: float | None
    longitude: float | None
    depth: float | None


def read_metadata(location: str) -> list[Correction]:
    table = read_table(location, {"bin_id": ["pid", "bin", "id", "lid", "filename"]}, _COLUMNS)
    if len(table.columns) == 1:
        raise InputError(
            f"{location} has none of the columns sample_time, ml_analyzed, skip, latitude, longitude, depth."
        )
    columns: dict[str, list[Any]] = {"time": table.times("time"), "skip": table.flags("skip")}
    columns |= {name: table.numbers(name) for name in ("ml_analyzed", "latitude", "longitude", "depth")}
    rows: dict[str, dict[str, Any]] = {}
    for row, (text, kind) in enumerate(zip(table.texts("bin_id"), table.texts("sample_type"), strict=True)):
        if not (bin_id := parse_name(text.upper()).bin):
            raise table.fault(row, "bin_id", "is not a bin id")
        values: dict[str, Any] = {"bin_id": bin_id.text} | {name: column[row] for name, column in columns.items()}
        values["skip"] = True if "bead" in kind.lower() else values["skip"]
        values["ml_analyzed"] = values["ml_analyzed"] if (values["ml_analyzed"] or 0) > 0 else None
        if rows.setdefault(bin_id.text, values) != values:
            raise table.fault(row, "bin_id", "occurs twice with different values")
    return [Correction(**values) for values in rows.values()]
