"""The catalogue of a source's image files, in which every file keeps its id through changes and moves."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from planktonray.errors import InputError, UnreadableError
from planktonray.pipeline.inventory.listing import Listing, file_digest
from planktonray.pipeline.request import Source
from planktonray.records import ANOMALY, Reject
from planktonray.sources.files import images
from planktonray.sources.files.layout import root_label
from planktonray.sources.locations import Reader
from planktonray.sources.walk import is_vacant
from planktonray.store import settled
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import Database, literal
from planktonray.store.writer import Writer

_ID_RULES = 3  # with another number, catalogues are made again
_KEEP_IDS = """
    CREATE OR REPLACE TABLE catalogue AS
    SELECT l.* REPLACE (coalesce(l.image_id, k.image_id) AS image_id,
                        coalesce(l.digest, if(k.stamp = l.stamp, k.digest, NULL)) AS digest)
    FROM {listed} l LEFT JOIN (SELECT DISTINCT ON (source) source, image_id, stamp, digest FROM known) k USING (source)
"""
# A copy that was changed in place is an image of its own.
_SPLIT_IDS = """
    UPDATE catalogue c SET image_id = NULL
    WHERE contains(image_id, '~') AND EXISTS (FROM known k WHERE k.source = c.source AND k.digest <> c.digest)
      AND EXISTS (FROM everywhere e WHERE e.image_id = c.image_id AND e.source <> c.source AND e.digest <> c.digest)
"""
# Two EcoTaxa projects may use one id for different objects.
_PART_OBJECTS = """
    UPDATE catalogue c SET image_id = NULL WHERE roi IS NULL AND above IS NULL AND EXISTS (
        FROM everywhere e WHERE e.image_id = c.image_id AND e.digest <> c.digest
        AND (e.bin_id IS DISTINCT FROM c.bin_id OR e.time IS DISTINCT FROM c.time))
"""
# A new file with the bytes of one that has vanished is that one, moved or renamed. Copies pair off in order.
_INHERIT_IDS = """
    WITH arrived AS (
        SELECT source, digest, {name} AS name, row_number() OVER (PARTITION BY digest, name ORDER BY source) AS copy
        FROM catalogue WHERE image_id IS NULL
    ), lost AS (
        SELECT image_id, digest, {name} AS name, row_number() OVER (PARTITION BY digest, name ORDER BY source) AS copy
        FROM (SELECT DISTINCT ON (image_id) * FROM vanished ANTI JOIN catalogue USING (image_id))
    )
    UPDATE catalogue SET image_id = moved.image_id
    FROM (FROM arrived JOIN lost USING (digest, name, copy)) moved WHERE moved.source = catalogue.source
"""
# Files with the bytes and time of an archive file are that image, and it is counted once.
_SHARE_IDS = """
    WITH shared AS (
        SELECT digest, time, first(image_id ORDER BY roi IS NULL, image_id NOT IN (SELECT image_id FROM label_imports),
                                   image_id NOT IN (SELECT image_id FROM known), image_id) AS image_id
        FROM everywhere SEMI JOIN (SELECT digest FROM everywhere GROUP BY ALL HAVING count(*) > 1) USING (digest)
        GROUP BY digest, time HAVING bool_or(archive)
    )
    UPDATE catalogue c SET image_id = shared.image_id FROM shared
    WHERE contains(c.image_id, '~') AND c.digest = shared.digest AND c.time IS NOT DISTINCT FROM shared.time
"""
# With the path within the source in it, two folders that use the same names do not collide.
_MINT_IDS = """
    UPDATE catalogue SET image_id = left(regexp_replace(parse_filename(key, true), '[^A-Za-z0-9_-]+', '-', 'g'), 60)
        || '~' || left(sha256(key || digest), 16) WHERE image_id IS NULL
"""


def update_catalogue(writer: Writer, source: Source, found: Listing) -> list[Reject]:
    """Make the listing the source's catalogue. Returns what is wrong with its files."""
    db = found.files.db
    stage, state = settled.catalogue(source.location), digest_of(found.digest, source, _ID_RULES)
    rejects = _check_labels(db, source, found)
    if settled.is_settled(writer.manifest, stage, state):
        return rejects

    manifest, store = writer.manifest, writer.store
    gone = [origin for origin in manifest.sources if origin != source.location and is_vacant(origin)]
    old, departed = manifest.select("files", source.location), manifest.select("departed_files")
    db.define(known=db.stored(manifest, "files"), old=db.scan("files", old))
    db.execute(_KEEP_IDS.format(listed=found.files))
    unread = _read_digests(db, source)
    # What could not be listed or read this time has not vanished.
    hidden = [f"starts_with(source, {literal(r.source)})" for r in (*found.rejects, *unread) if r.kind == "folder"]
    is_hidden = " OR ".join(hidden[:500]) or "false"
    db.define(
        left_here=f"""(SELECT image_id, source, digest FROM old WHERE NOT ({is_hidden})
                       UNION ALL FROM {db.scan("departed_files", departed)})""",
        vanished=f"""(FROM left_here UNION ALL SELECT image_id, source, digest
                      FROM {db.scan("files", [file for file in manifest.select("files") if file.owner in gone])})""",
    )
    elsewhere = db.scan("files", [file for file in manifest.select("files") if file.owner != source.location])
    db.define(everywhere=f"(FROM catalogue UNION ALL BY NAME FROM {elsewhere})")
    db.define_stored(manifest, "label_imports")
    inherit = (_INHERIT_IDS.format(name=name) for name in ("parse_filename(source)", "''"))
    for statement in (_SPLIT_IDS, _PART_OBJECTS, *inherit, _MINT_IDS, _SHARE_IDS):
        db.execute(statement)
    current = f"""SELECT * EXCLUDE (key, level, above) FROM catalogue WHERE digest IS NOT NULL
                  UNION ALL BY NAME FROM old WHERE {is_hidden} ORDER BY source"""
    writer.swap(old, store.write("files", db.chunks(current, "files"), owner=source.location))
    still_away = db.chunks("SELECT DISTINCT * FROM left_here ANTI JOIN everywhere USING (image_id)", "departed_files")
    writer.swap(departed, store.write("departed_files", still_away))
    _follow_moves(writer, db, gone)
    if not hidden:
        writer.settle(stage, state)
    return rejects + unread


def _check_labels(db: Database, source: Source, found: Listing) -> list[Reject]:
    if not source.labelled:
        return []
    if not found.files.count() and not found.rejects:
        raise InputError(f"{source.location} holds no images. A labelled set has a folder of images for each class.")
    if not db.value(f"SELECT count(*) FROM {found.files} WHERE level > 0 OR above IS NULL"):
        db.execute(f"UPDATE {found.files} SET label = $label", label=root_label(source.location))
    strays = db.rows(
        f"SELECT source FROM {found.files} WHERE label IS NULL AND NOT archive AND above NOT NULL LIMIT 1000"
    )
    reserved = db.value(f"SELECT count(*) FROM {found.files} WHERE lower(label) = '{ANOMALY}'")
    rejects = [
        Reject(row["source"], "name", "it is in no class folder", False, origin=source.location) for row in strays
    ]
    if reserved:
        reason = f"{reserved:,} images are not used, since a class cannot be named {ANOMALY}; rename its folder"
        rejects.append(Reject(source.location, "name", reason, origin=source.location))
    return rejects


def _read_digests(db: Database, source: Source) -> list[Reject]:
    rejects = []

    def digest(location: str) -> str | None:
        try:
            data = Reader().read(location, images.MAX_BYTES)
        except (OSError, UnreadableError) as error:
            rejects.append(Reject(location, "folder", f"cannot read it: {error}", origin=source.location))
            return None
        return file_digest(len(data), zlib.crc32(data))

    db.execute("CREATE OR REPLACE TABLE unread AS SELECT source FROM catalogue WHERE digest IS NULL")
    db.execute("CREATE OR REPLACE TABLE digests (source VARCHAR, digest VARCHAR)")
    with ThreadPoolExecutor(16) as pool:
        for chunk in db.chunks("FROM unread", size=20_000):
            digests = pa.array(pool.map(digest, chunk["source"].to_pylist()), pa.string())
            db.define(chunk=chunk.append_column("digest", digests))
            db.execute("INSERT INTO digests FROM chunk")
    db.execute("UPDATE catalogue SET digest = d.digest FROM digests d WHERE d.source = catalogue.source")
    return rejects


def _follow_moves(writer: Writer, db: Database, gone: list[str]) -> None:
    """Take the files that are here now off the sources that are gone."""
    for origin in gone:
        old = writer.manifest.select("files", origin)
        # A label is given up only to a place that gives one.
        left = f"""FROM {db.scan("files", old)} o ANTI JOIN catalogue c
                   ON c.image_id = o.image_id AND (o.label IS NULL OR c.label IS NOT NULL)"""
        if db.value(f"SELECT count(*) FROM ({left})") < sum(file.rows for file in old):
            writer.swap(old, writer.store.write("files", db.chunks(left, "files"), owner=origin))
    point_at_files(writer, db)


def point_at_files(writer: Writer, db: Database) -> None:
    """Give each row of `images` whose file has left its place one that a catalogue has."""
    stored = writer.manifest.select("images", raw=False)
    db.define(known=db.stored(writer.manifest, "files"))
    db.execute(f"""
        CREATE OR REPLACE TABLE moved AS
        SELECT image_id, i.year, min(c.source) AS source
        FROM {db.scan("images", stored)} i ANTI JOIN known k ON k.source = i.source
        JOIN known c USING (image_id) GROUP BY ALL
    """)
    years = db.table("SELECT DISTINCT year FROM moved")["year"].to_pylist()
    for file in (file for file in stored if file.year in years):
        rows = f"""SELECT i.* REPLACE (coalesce(m.source, i.source) AS source)
                   FROM {db.scan("images", [file])} i LEFT JOIN moved m USING (image_id)"""
        writer.swap([file], writer.store.write("images", db.chunks(rows, "images"), year=file.year))
