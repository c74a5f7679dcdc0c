"""Bringing the stored image files in line with the catalogues. A file that is merely absent stays."""

from planktonray.pipeline.dropping import drop_files, stop_counting
from planktonray.store.sql.database import connect
from planktonray.store.writer import Writer

# Ids with a ~ are made from files. A ROI's id fixes its time, and no two ROIs are one image.
_OUTDATED = """
    SELECT image_id FROM stored s
    WHERE (contains(image_id, '~') OR image_id IN (SELECT image_id FROM files WHERE roi IS NULL)) AND if(
        image_id IN (SELECT image_id FROM files),
        -- Its new name or folder gives another time.
        NOT EXISTS (FROM files f WHERE f.image_id = s.image_id
                    AND (f.time, f.year, f.bin_id) IS NOT DISTINCT FROM (s.time, s.year, s.bin_id)),
        -- It is listed under another id.
        EXISTS (FROM files f WHERE f.digest = s.digest AND f.archive = s.archive
                AND f.time IS NOT DISTINCT FROM s.time))
"""
_LEFT_OUT = """
    SELECT image_id FROM stored WHERE archive AND image_id IN (SELECT image_id FROM archive_files)
        AND image_id NOT IN (SELECT image_id FROM files WHERE archive)
"""


def reconcile_files(writer: Writer) -> None:
    manifest = writer.manifest
    of_archives = [file for file in manifest.select("files") if "archive" in manifest.sources.get(file.owner, ())]
    with connect(writer.store) as db:
        vectors = db.stored(manifest, "features", raw=False)
        db.define_stored(manifest, "files")
        db.define(stored=f"(SELECT DISTINCT image_id, bin_id, time, year, digest, archive FROM {vectors})")
        db.define(archive_files=db.scan("files", of_archives))
        outdated, left_out = (db.table(query)["image_id"].to_pylist() for query in (_OUTDATED, _LEFT_OUT))
    drop_files(writer, outdated)
    stop_counting(writer, left_out)
