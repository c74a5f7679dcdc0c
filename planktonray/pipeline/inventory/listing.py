"""Listing the sources: which bins and which image files they hold.

The files go into DuckDB, which spills to disk, so the driver never holds a row for each image.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

import pyarrow as pa

from planktonray.pipeline.inventory.conventions import apply_conventions
from planktonray.pipeline.request import Source
from planktonray.records import Reject, Row
from planktonray.sources.files.images import IMAGE_SUFFIXES
from planktonray.sources.files.layout import read_layout
from planktonray.sources.ids import parse_name, roi_id
from planktonray.sources.listing import FoundBin, list_source, skip_folder
from planktonray.sources.locations import is_inside
from planktonray.sources.walk import Entry
from planktonray.store.schemas import SCHEMAS
from planktonray.store.sql.database import Database, Relation

# `above` is null where a table, and no folder, gives the class.
_LISTED = pa.unify_schemas(
    [SCHEMAS["files"], pa.schema({"key": pa.string(), "level": pa.int32(), "above": pa.string()})]
)
_CHUNK = 20_000


@dataclass(frozen=True)
class Listing:
    bins: list[FoundBin]
    files: Relation  # its image files: the columns of the table `files`, with key, level and above
    rejects: list[Reject]
    digest: str  # of the image files' names and stamps

    @property
    def is_empty(self) -> bool:
        return not (self.bins or self.files.count() or self.rejects)


def take_listing(
    db: Database, source: Source, skipped: Collection[str], labelled_sets: Collection[str], class_level: int | None
) -> Listing:
    """Files in `skipped` folders, or in `labelled_sets` below the source, are listed as no part of the archive."""
    bins: list[FoundBin] = []
    rejects: list[Reject] = []
    tables: list[str] = []
    digest, left_out, positions = hashlib.sha256(), Counter[str](), count(1)

    def image_rows() -> Iterator[Row]:
        for item in list_source(source.location, skipped):
            if isinstance(item, Reject):
                rejects.append(replace(item, origin=source.location))
            elif isinstance(item, FoundBin):
                bins.extend([item] if source.archive else [])
            elif item.name.rpartition(".")[2].lower() not in IMAGE_SUFFIXES:
                tables.append(item.location)
                digest.update(f"{item.location} {item.stamp}\n".encode())
            else:
                if (skip := skip_folder(item, skipped)) and not source.labelled:
                    left_out[skip] += 1
                archive = (
                    source.archive and not skip and not any(is_inside(item.location, one) for one in labelled_sets)
                )
                digest.update(f"{item.location} {item.stamp} {archive}\n".encode())
                # A zip is read fastest in its own order.
                yield _row(item, source, archive, class_level) | {"position": next(positions)}

    files, rows = empty_listing(db).files, image_rows()
    while chunk := list(islice(rows, _CHUNK)):
        db.define(chunk=pa.Table.from_pylist(chunk, _LISTED))
        db.execute(f"INSERT INTO {files} FROM chunk")
    for name, number in left_out.items():
        reason = f"{number:,} image files are left out, in folders named {name}"
        rejects.append(Reject(source.location, "name", reason, False, origin=source.location))
    rejects += apply_conventions(files, source, tables, bins, bool(class_level)) if files.count() else []
    return Listing(bins, files, rejects, f"{digest.hexdigest()} {class_level}")


def empty_listing(db: Database) -> Listing:
    return Listing([], db.create(f"SELECT *, '' AS key, 0 AS level, '' AS above FROM {db.scan('files', [])}"), [], "")


def _row(entry: Entry, source: Source, archive: bool, class_level: int | None) -> Row:
    layout, name = (
        read_layout(source.location, entry.folders, class_level),
        parse_name(stem := entry.name.rpartition(".")[0]),
    )
    time = name.time or layout.time_of(stem)
    return {
        "image_id": roi_id(name.bin.text, name.roi) if name.bin and name.roi is not None else None,
        "bin_id": name.bin and name.bin.text,
        "instrument": name.bin and name.bin.instrument,
        "roi": name.roi,
        "time": time,
        "year": time.year if time else layout.year,
        "source": entry.location,
        "stamp": entry.stamp,
        "digest": None if entry.crc32 is None else file_digest(entry.size, entry.crc32),
        "archive": archive,
        "label": layout.label if source.labelled else None,
        "split": layout.split if source.labelled else None,
        "origin": source.location,
        "key": "/".join((*entry.folders, entry.name)),
        "level": len(entry.folders),
        "above": layout.above,
    }


def file_digest(size: int, crc32: int) -> str:
    """A zip's directory gives both without reading, and the unpacked file gives the same."""
    return f"{size:x}-{crc32:08x}"
