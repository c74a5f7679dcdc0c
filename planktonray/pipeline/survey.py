"""Listing the sources: which bins they hold, and a catalogue of their image files.

The catalogue goes through DuckDB, which spills to disk, so the driver never holds a row for each image.
"""

import hashlib
import zlib
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any

import pyarrow as pa

from planktonray.errors import InputError, UnreadableError
from planktonray.records import Reject
from planktonray.sources import images
from planktonray.sources.ids import parse_name, roi_id
from planktonray.sources.layout import read_layout, root_label
from planktonray.sources.listing import FoundBin, list_source, skip_folder
from planktonray.sources.locations import Reader, resolve
from planktonray.sources.walk import Entry
from planktonray.store.database import Database, literal
from planktonray.store.schemas import SCHEMAS
from planktonray.store.writer import Writer, digest_of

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
    found = Survey()

    def image_rows() -> Iterator[dict[str, Any]]:
        for item in list_source(source.location, skipped):
            if isinstance(item, Reject):
                found.rejects.append(Reject(item.source, item.kind, item.reason, origin=source.location))
            elif isinstance(item, FoundBin):
                found.bins += [item] if source.archive else []
            elif (archive := source.archive and not skip_folder(item, skipped)) or source.labelled:
                found.files += 1
                found.digest.update(f"{item.location} {item.stamp} {archive}\n".encode())
                yield _row(item, source, archive) | {"position": found.files}  # a zip is read fastest in its own order

    db.execute(f"CREATE OR REPLACE TABLE listed AS SELECT *, '' AS key, 0 AS depth FROM {db.scan('files', [])}")
    rows = image_rows()
    while chunk := list(islice(rows, _CHUNK)):
        db.define(chunk=pa.Table.from_pylist(chunk, _LISTED))
        db.execute("INSERT INTO listed FROM chunk")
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
        "digest": None if entry.crc32 is None else _digest(entry.size, entry.crc32),
        "archive": archive,
        "label": layout.label if source.labelled else None,
        "split": layout.split if source.labelled else None,
        "origin": source.location,
        "key": "/".join((*entry.folders, entry.name)),
        "depth": len(entry.folders),
    }


def _digest(size: int, crc32: int) -> str:
    """A zip's directory gives both without reading, and the unpacked file gives the same."""
    return f"{size:x}-{crc32:08x}"


def update_catalogue(writer: Writer, db: Database, source: Source, found: Survey) -> list[Reject]:
    """Make `listed` the source's catalogue. Returns what is wrong with its files."""
    stage, state = f"catalogue {source.location}", digest_of(found.digest.hexdigest(), source)
    if source.labelled and not found.files and not found.rejects:
        raise InputError(f"{source.location} holds no images. A labelled set has a folder of images for each class.")
    if source.labelled and not db.value("SELECT count(*) FROM listed WHERE depth > 0"):
        db.execute("UPDATE listed SET label = $label", label=root_label(source.location))
    unlabelled = db.rows("SELECT source FROM listed WHERE label IS NULL AND NOT archive LIMIT 1000")
    rejects = [
        Reject(row["source"], "name", "it is in no class folder", False, origin=source.location) for row in unlabelled
    ]
    if writer.is_settled(stage, state):
        return rejects

    old = writer.manifest.select("files", source.location)
    db.define(known=db.scan("files", writer.manifest.select("files")))
    db.execute("""
        CREATE OR REPLACE TABLE catalogue AS
        SELECT l.* REPLACE (coalesce(l.image_id, k.image_id) AS image_id,
                            coalesce(l.digest, if(k.stamp = l.stamp, k.digest, NULL)) AS digest)
        FROM listed l
        LEFT JOIN (SELECT DISTINCT ON (source) source, image_id, stamp, digest FROM known) k USING (source)
    """)
    unread = _read_digests(db, source)
    # A file that is new to the store is known by its path within the source and its bytes. That
    # survives a move of the source, and two sources that use the same names do not collide.
    db.execute("""
        UPDATE catalogue SET image_id = left(regexp_replace(parse_filename(key, true), '[^A-Za-z0-9_-]+', '-', 'g'), 60)
            || '~' || left(sha256(key || digest), 16) WHERE image_id IS NULL
    """)
    # A folder that could not be listed this time has not lost its labels.
    hidden = [f"starts_with(source, {literal(r.source)})" for r in (*found.rejects, *unread) if r.kind == "folder"]
    current = f"""
        SELECT * EXCLUDE (key, depth) FROM catalogue WHERE digest IS NOT NULL
        UNION ALL BY NAME FROM {db.scan("files", old)} WHERE {" OR ".join(hidden[:500]) or "false"} ORDER BY source"""
    writer.swap(old, writer.store.write("files", db.chunks(current, "files"), owner=source.location))
    _follow_moves(writer, db, source)
    if not unread and not hidden:
        writer.settle(stage, state)
    return rejects + unread


def _read_digests(db: Database, source: Source) -> list[Reject]:
    rejects = []

    def digest(location: str) -> str | None:
        try:
            data = Reader().read(location, images.MAX_BYTES)
        except (OSError, UnreadableError) as error:
            rejects.append(Reject(location, "folder", f"cannot read it: {error}", origin=source.location))
            return None
        return _digest(len(data), zlib.crc32(data))

    db.execute("CREATE OR REPLACE TABLE unread AS SELECT source FROM catalogue WHERE digest IS NULL")
    db.execute("CREATE OR REPLACE TABLE digests (source VARCHAR, digest VARCHAR)")
    with ThreadPoolExecutor(16) as pool:
        for chunk in db.chunks("FROM unread", size=_CHUNK):
            digests = pa.array(pool.map(digest, chunk["source"].to_pylist()), pa.string())
            db.define(chunk=chunk.append_column("digest", digests))
            db.execute("INSERT INTO digests FROM chunk")
    db.execute("UPDATE catalogue SET digest = d.digest FROM digests d WHERE d.source = catalogue.source")
    return rejects


def _follow_moves(writer: Writer, db: Database, source: Source) -> None:
    """Files that the store knew at a place that is gone, and that are here now, have moved here."""
    gone = [origin for origin in writer.manifest.sources if origin != source.location and not exists(origin)]
    for origin in gone:
        old = writer.manifest.select("files", origin)
        if db.value(f"SELECT count(*) FROM {db.scan('files', old)} SEMI JOIN catalogue USING (image_id)"):
            left = f"FROM {db.scan('files', old)} ANTI JOIN catalogue USING (image_id)"
            writer.swap(old, writer.store.write("files", db.chunks(left, "files"), owner=origin))
    stored = writer.manifest.select("images", raw=False)
    db.define(known=db.scan("files", writer.manifest.select("files")))
    db.execute(f"""
        CREATE OR REPLACE TABLE moved AS
        SELECT image_id, i.year, min(c.source) AS source
        FROM {db.scan("images", stored)} i ANTI JOIN known k ON k.source = i.source
        JOIN catalogue c USING (image_id) GROUP BY ALL
    """)
    years = db.table("SELECT DISTINCT year FROM moved")["year"].to_pylist()
    for file in (file for file in stored if file.year in years):
        rows = f"""SELECT i.* REPLACE (coalesce(m.source, i.source) AS source)
                   FROM {db.scan("images", [file])} i LEFT JOIN moved m USING (image_id)"""
        writer.swap([file], writer.store.write("images", db.chunks(rows, "images"), year=file.year))


def exists(location: str) -> bool:
    fs, path = resolve(location)
    return bool(fs.exists(path))
