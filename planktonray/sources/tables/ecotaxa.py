"""The table of an EcoTaxa export or import."""

import codecs
import re
from dataclasses import dataclass
from datetime import datetime

from planktonray.errors import InputError
from planktonray.sources.files.layout import clean_label
from planktonray.sources.tables.parsing import Table, parse_table, parse_time, read_bytes

_COLUMNS = (
    "img_file_name img_rank object_annotation_category object_annotation_status object_date object_time "
    "object_lat object_lon object_depth_min object_depth_max sample_id acq_instrument"
)
_GARBLED = re.compile("[\xc2-\xf4][\x80-\xbf]")


@dataclass(frozen=True, slots=True)
class EcotaxaObject:
    object_id: str
    file: str | None  # relative to the table
    label: str | None  # if it is validated
    time: datetime | None
    sample: str | None
    instrument: str | None
    latitude: float | None
    longitude: float | None
    depth: float | None


def lists_objects(location: str) -> bool:
    """Unlike a summary export, or a note that is named after EcoTaxa."""
    return b"object_id" in read_bytes(location)[:100_000].lower()


def read_ecotaxa(location: str, labels_only: bool = False) -> list[EcotaxaObject]:
    """An object with several images is given with that of the lowest rank."""
    table = _table(location)
    if labels_only:
        table = Table(
            table.source,
            table.lines,
            {k: v for k, v in table.columns.items() if k == "object_id" or "annot" in k},
            "\t",
            [],
        )
    names = ("object_lat", "object_lon", "object_depth_min", "object_depth_max", "img_rank")
    latitudes, longitudes, tops, bottoms, ranks = map(table.numbers, names)
    depths = [
        top if bottom is None else bottom if top is None else (top + bottom) / 2
        for top, bottom in zip(tops, bottoms, strict=True)
    ]
    for name in ("object_id", "img_file_name", "sample_id"):
        _require_ungarbled(table, name, table.texts(name))
    ids, files, samples, instruments = map(table.filled, ("object_id", "img_file_name", "sample_id", "acq_instrument"))
    rows = list(
        zip(files, _labels(table), _times(table), samples, instruments, latitudes, longitudes, depths, strict=True)
    )
    objects: dict[str, EcotaxaObject] = {}
    for row in sorted(range(len(rows)), key=lambda row: ranks[row] or 0):
        if not (object_id := ids[row]):
            raise table.fault(row, "object_id", "is empty")
        if objects.setdefault(object_id, EcotaxaObject(object_id, *rows[row])).label != rows[row][1]:
            raise table.fault(row, "object_id", "occurs twice with different labels")
    return list(objects.values())


def _table(location: str) -> Table:
    data = read_bytes(location)
    try:  # the format's own rule
        text = data.decode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "latin-1")
    except UnicodeDecodeError:
        raise InputError(f"{location} is marked as UTF-8 and is not.") from None
    table = parse_table(text, location, {"object_id": []}, {name: [] for name in _COLUMNS.split()})
    if table.columns["object_id"][:1] in (["[t]"], ["[f]"]):  # the row of types
        del table.lines[0]
        for column in table.columns.values():
            del column[0]
    return table


def _labels(table: Table) -> list[str | None]:
    """A prediction is no label."""
    statuses, labels = table.texts("object_annotation_status"), table.names("object_annotation_category")
    for row, (status, label) in enumerate(zip(statuses, labels, strict=True)):
        labels[row] = clean_label(label) if label and status.lower() == "validated" else None
    as_written = zip(table.texts("object_annotation_category"), labels, strict=True)
    _require_ungarbled(table, "object_annotation_category", [text if label else "" for text, label in as_written])
    return labels


def _require_ungarbled(table: Table, column: str, texts: list[str]) -> None:
    """As UTF-8 is when it is read as Latin-1."""
    for row, text in enumerate(texts):
        if _GARBLED.search(text):
            raise table.fault(row, column, "is garbled; save the file with a byte-order mark")


def _times(table: Table) -> list[datetime | None]:
    """A spreadsheet drops a time's leading zeros. Only the column's longest shows whether it has seconds."""
    for name in {"object_date", "object_time"} & table.columns.keys():
        table.columns[name] = [re.sub(r"^(\d+)[.,]0+$", r"\1", text) for text in table.columns[name]]
    clocks, days = [text or "0" for text in table.filled("object_time")], table.times("object_date")
    width, times = 4 if max((len(text) for text in clocks if text.isdecimal()), default=6) <= 4 else 6, []
    for row, (day, clock) in enumerate(zip(days, clocks, strict=True)):
        try:
            times.append(
                day
                and parse_time(f"{day:%Y%m%d}T{clock.zfill(width)}" if clock.isdecimal() else f"{day:%Y-%m-%d} {clock}")
            )
        except ValueError:
            raise table.fault(row, "object_time", "is no time of day") from None
    return times
