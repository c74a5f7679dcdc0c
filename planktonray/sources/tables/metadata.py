"""The IFCB Dashboard's metadata table: corrected times and volumes, and skip flags."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from planktonray.errors import InputError
from planktonray.sources.ids import parse_name
from planktonray.sources.tables.parsing import has_clock, read_table

_COLUMNS = {
    "time": ["sample_time", "datetime", "timestamp"],
    "date": ["sample_date"],
    "ml_analyzed": ["ml_analysed"],
    "skip": [],
    "sample_type": [],
    "latitude": ["lat"],
    "longitude": ["lon", "lng"],
    "depth": [],
}
_CLOCK = re.compile(r"\d\d?:\d\d\b.*")
_UNSET = -9999999  # as the Dashboard writes it
_LARGEST = {"latitude": 90, "longitude": 360}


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
    exported: bool  # the table is the Dashboard's own export, which repeats every volume
    line: int = field(compare=False, repr=False)


def read_metadata(location: str) -> list[Correction]:
    table = read_table(location, {"bin_id": ["pid", "bin", "id", "lid", "filename"]}, _COLUMNS | {"n_images": []})
    if not table.columns.keys() & _COLUMNS:
        raise InputError(
            f"{location} has none of the columns sample_time, ml_analyzed, skip, latitude, longitude, depth."
        )
    if "date" in table.columns:
        table.columns["time"] = list(map(_whole_time, table.filled("date"), table.filled("time")))
    times, time_texts, skips, kinds = (
        table.times("time"),
        table.texts("time"),
        table.flags("skip"),
        table.texts("sample_type"),
    )
    numbers = {name: table.numbers(name) for name in ("ml_analyzed", "latitude", "longitude", "depth")}
    rows: dict[str, Correction] = {}
    for row, text in enumerate(table.texts("bin_id")):
        if not (bin_id := parse_name(text.upper()).bin):
            raise table.fault(row, "bin_id", "is not a bin id")
        if (time := times[row]) and not has_clock(time_texts[row]):  # a date says nothing of the hour
            time = datetime.combine(time.date(), bin_id.time.time())
        for name, largest in _LARGEST.items():
            if abs(numbers[name][row] or 0) > largest and numbers[name][row] != _UNSET:
                raise table.fault(row, name, "is not in decimal degrees")
        ml, *place = (None if column[row] == _UNSET else column[row] for column in numbers.values())
        correction = Correction(
            bin_id.text,
            time,
            ml if ml and ml > 0 else None,
            True if "bead" in kinds[row].lower() else skips[row],
            place[0],
            place[1],
            place[2],
            "n_images" in table.columns,
            table.lines[row],
        )
        if rows.setdefault(bin_id.text, correction) != correction:
            raise table.fault(row, "bin_id", "occurs twice with different values")
    return list(rows.values())


def _whole_time(date: str | None, time: str | None) -> str:
    """Beside a date column, a time column may hold only the clock."""
    return f"{date} {time}" if date and time and _CLOCK.fullmatch(time) else time or date or ""
