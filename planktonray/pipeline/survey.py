"""Listing the sources: which bins and which image files they hold.

The files go into DuckDB, which spills to disk, so the driver never holds a row for each image.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any

import pyarrow as pa

from planktonray.records import Reject
from planktonray.sources.ids import parse_name, roi_id
from planktonray.sources.layout import read_layout
from planktonray.sources.listing import FoundBin, list_source, skip_folder
from planktonray.sources.walk import Entry
from planktonray.store.database import Database
from planktonray.store.schemas import SCHEMAS

_LISTED = SCHEMAS["files"].append(pa.field("key", pa.string())).append(pa.field("depth", pa.int32()))
_CHUNK = 20_000


@dataclass(frozen=True)
class Source:
    location: str
    archive: bool
    labelled: bool


@dataclass(frozen=True)
class Selection:
    """Which archive data to take."""

    since: datetime | None = None
    until: datetime | None = None  # exclusive
    instruments: tuple[str, ...] = ()

    def takes(self, time: datetime | None, instrument: str | None) -> bool:
        return (
            (not self.since or (time is not None and time >= self.since))
            and (not self.until or (time is not None and time < self.until))
            and (not self.instruments or instrument in self.instruments)
        )


@dataclass
class Survey:
    bins: list[FoundBin] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    files: int = 0
    digest: Any = field(default_factory=hashlib.sha256)  # of the image files' names and stamps


def survey(db: Database, source: Source, skipped: Collection[str]) -> Survey:
    """List one source. Its image files are left in the table `listed`."""
    found, left_out = Survey(), Counter[str]()

    def image_rows() -> Iterator[dict[str, Any]]:
        for item in list_source(source.location, skipped):
            if isinstance(item, Reject):
                found.rejects.append(Reject(item.source, item.kind, item.reason, origin=source.location))
            elif isinstance(item, FoundBin):
                found.bins += [item] if source.archive else []
            elif (skip := skip_folder(item, skipped)) and not source.labelled:
                left_out[skip] += 1
            else:
                archive = source.archive and not skip
                found.files += 1
                found.digest.update(f"{item.location} {item.stamp} {archive}\n".encode())
                yield _row(item, source, archive) | {"position": found.files}  # a zip is read fastest in its own order

    db.execute(f"CREATE OR REPLACE TABLE listed AS SELECT *, '' AS key, 0 AS depth FROM {db.scan('files', [])}")
    rows = image_rows()
    while chunk := list(islice(rows, _CHUNK)):
        db.define(chunk=pa.Table.from_pylist(chunk, _LISTED))
        db.execute("INSERT INTO listed FROM chunk")
    for name, count in left_out.items():
        reason = f"{count:,} image files are left out, in folders named {name}"
        found.rejects.append(Reject(source.location, "name", reason, False, origin=source.location))
    return found


def _row(entry: Entry, source: Source, archive: bool) -> dict[str, Any]:
    layout, name = read_layout(source.location, entry.folders), parse_name(entry.name.rpartition(".")[0])
    return {
        "image_id": roi_id(name.bin.text, name.roi) if name.bin and name.roi is not None else None,
        "bin_id": name.bin and name.bin.text,
        "instrument": name.bin and name.bin.instrument,
        "roi": name.roi,
        "time": name.time,
        "year": name.time.year if name.time else layout.year,
        "source": entry.location,
        "stamp": entry.stamp,
        "digest": None if entry.crc32 is None else file_digest(entry.size, entry.crc32),
        "archive": archive,
        "label": layout.label if source.labelled else None,
        "split": layout.split if source.labelled else None,
        "origin": source.location,
        "key": "/".join((*entry.folders, entry.name)),
        "depth": len(entry.folders),
    }


def file_digest(size: int, crc32: int) -> str:
    """A zip's directory gives both without reading, and the unpacked file gives the same."""
    return f"{size:x}-{crc32:08x}"
