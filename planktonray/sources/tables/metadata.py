"""The IFCB Dashboard's metadata table: corrected times and volumes, skip flags, and what each sample is."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from planktonray.errors import InputError
from planktonray.sources.files.layout import clean_label
from planktonray.sources.ids import parse_name
from planktonray.sources.tables.parsing import Table, has_clock, parse_table, read_table

_COLUMNS = {
    "time": ["sample_time", "datetime", "timestamp"],
    "date": ["sample_date"],
    "ml_analyzed": ["ml_analysed"],
    "skip": ["bad"],
    "sample_type": [],
    "latitude": ["lat", "gpsLatitude", "y"],
    "longitude": ["lon", "lng", "long", "lg", "gpsLongitude", "x"],
    "depth": ["dep", "depth_m", "z"],
    "site": ["station", "dataset"],
    "cruise": [],
    "cast": [],
    "niskin": ["bottle"],
}
_TAGS: dict[str, list[str]] = {"tags": ["tag"]} | {f"tag{number}": [] for number in range(1, 100)}
_IDS = {"bin_id": ["pid", "bin", "id", "lid", "sample", "sample_id", "filename"]}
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
    site: str | None
    cruise: str | None
    cast: str | None
    niskin: str | None
    sample_type: str | None
    tags: list[str] | None
    exported: bool  # the table is the Dashboard's own export, which repeats every volume
    line: int = field(compare=False, repr=False)


def read_metadata(location: str) -> list[Correction]:
    table = read_table(location, _IDS, _COLUMNS | _TAGS | {"n_images": []})
    if not table.columns.keys() & {*_COLUMNS, *_TAGS}:
        raise InputError(f"{location} has none of the columns {', '.join(_COLUMNS)}, tags.")
    table.name_unused()
    return _corrections(table)


def parse_export(text: str, source: str) -> tuple[list[Correction], list[float | None]]:
    """A Dashboard's own listing, with each bin's number of images."""
    table = parse_table(text, source, _IDS | {"n_images": []}, _COLUMNS | _TAGS)
    # Nobody can correct another's Dashboard, so an impossible number costs only its cell.
    for name in {"ml_analyzed", "latitude", "longitude", "depth"} & table.columns.keys():
        table.columns[name] = [
            text if _is_within(text, _LARGEST.get(name, 1e6)) else "" for text in table.columns[name]
        ]
    images = dict(zip(table.texts("bin_id"), table.numbers("n_images"), strict=True))
    return (rows := _corrections(table)), [images.get(row.bin_id) for row in rows]


def _is_within(text: str, largest: float) -> bool:
    try:
        return abs(float(text)) <= largest
    except ValueError:
        return False


def _corrections(table: Table) -> list[Correction]:
    if "date" in table.columns:
        table.columns["time"] = list(map(_whole_time, table.filled("date"), table.filled("time"), strict=True))
    times, time_texts, skips, kinds = (
        table.times("time"),
        table.texts("time"),
        table.flags("skip"),
        table.texts("sample_type"),
    )
    numbers = {name: table.numbers(name) for name in ("ml_analyzed", "latitude", "longitude", "depth")}
    facts = [list(map(_fact, table.names(name))) for name in ("site", "cruise", "cast", "niskin", "sample_type")]
    tags, sites = _tags(table), dict[str, str]()  # spellings that differ only in case are one site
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
        if (ml or 0) < 0 and "n_images" not in table.columns:  # the Dashboard's own figure can be
            raise table.fault(row, "ml_analyzed", "is negative; leave it blank if it is not known")
        site, cruise, cast, niskin, kind = (column[row] for column in facts)
        correction = Correction(
            bin_id=bin_id.text,
            time=time,
            ml_analyzed=ml if ml and ml > 0 else None,
            skip=True if "bead" in kinds[row].lower() else skips[row],
            latitude=place[0],
            longitude=place[1],
            depth=place[2],
            site=site and sites.setdefault(site.lower(), site),
            cruise=cruise,
            cast=cast,
            niskin=niskin,
            sample_type=kind,
            tags=tags[row],
            exported="n_images" in table.columns,
            line=table.lines[row],
        )
        if rows.setdefault(bin_id.text, correction) != correction:
            raise table.fault(row, "bin_id", "occurs twice with different values")
    return list(rows.values())


def _whole_time(date: str | None, time: str | None) -> str:
    """Beside a date column, a time column may hold only the clock."""
    return f"{date} {time}" if date and time and _CLOCK.fullmatch(time) else time or date or ""


def _fact(text: str | None) -> str | None:
    """pandas writes a column of whole numbers with blanks as 3.0."""
    return text and re.sub(r"^(\d+)[.,]0+$", r"\1", clean_label(text))


def _tags(table: Table) -> list[list[str] | None]:
    columns = [table.filled(name) for name in _TAGS if name in table.columns]
    texts = (",".join(filter(None, cells)) for cells in zip([None] * len(table.lines), *columns, strict=True))
    return [sorted({tag.strip() for tag in re.split("[,;]", text) if tag.strip()}) or None for text in texts]
