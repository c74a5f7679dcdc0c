"""Listing the sources: which bins and which image files they hold.

The files go into DuckDB, which spills to disk, so the driver never holds a row for each image.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

import pyarrow as pa

from planktonray.pipeline.request import Source
from planktonray.records import Reject, Row
from planktonray.sources.files.layout import read_layout
from planktonray.sources.ids import parse_name, roi_id
from planktonray.sources.listing import FoundBin, list_source, skip_folder
from planktonray.sources.locations import is_inside
from planktonray.sources.walk import Entry
from planktonray.store.schemas import SCHEMAS
from planktonray.store.sql.database import Database, Relation

_LISTED = SCHEMAS["files"].append(pa.field("key", pa.string())).append(pa.field("depth", pa.int32()))
_CHUNK = 20_000


@dataclass(frozen=True)
class Listing:
    bins: list[FoundBin]
    files: Relation  # its image files: the columns of the table `files`, with key and depth
    rejects: list[Reject]
    digest: str  # of the image files' names and stamps

    @property
    def is_empty(self) -> bool:
        return not (self.bins or self.files.count() or self.rejects)


def take_listing(db: Database, source: Source, skipped: Collection[str], labelled_sets: Collection[str]) -> Listing:
    """Files in `skipped` folders, or in `labelled_sets` below the source, are listed as no part of the archive."""
    bins: list[FoundBin] = []
    rejects: list[Reject] = []
    digest, left_out, positions = hashlib.sha256(), Counter[str](), count(1)

    def image_rows() -> Iterator[Row]:
        for item in list_source(source.location, skipped):
            if isinstance(item, Reject):
                rejects.append(replace(item, origin=source.location))
            elif isinstance(item, FoundBin):
                bins.extend([item] if source.archive else [])
            else:
                if (skip := skip_folder(item, skipped)) and not source.labelled:
                    left_out[skip] += 1
                archive = (
                    source.archive and not skip and not any(is_inside(item.location, one) for one in labelled_sets)
                )
                digest.update(f"{item.location} {item.stamp} {archive}\n".encode())
                # A zip is read fastest in its own order.
                yield _row(item, source, archive) | {"position": next(positions)}

    files, rows = db.create(f"SELECT *, '' AS key, 0 AS depth FROM {db.scan('files', [])}"), image_rows()
    while chunk := list(islice(rows, _CHUNK)):
        db.define(chunk=pa.Table.from_pylist(chunk, _LISTED))
        db.execute(f"INSERT INTO {files} FROM chunk")
    for name, number in left_out.items():
        reason = f"{number:,} image files are left out, in folders named {name}"
        rejects.append(Reject(source.location, "name", reason, False, origin=source.location))
    return Listing(bins, files, rejects, digest.hexdigest())


def _row(entry: Entry, source: Source, archive: bool) -> Row:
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
