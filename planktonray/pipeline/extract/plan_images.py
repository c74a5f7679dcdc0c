"""Which single images need a vector: the files of the given sources, and every labelled image."""

from collections.abc import Collection, Iterator
from dataclasses import fields

from planktonray.pipeline.extract.shards import ImageJob
from planktonray.pipeline.pixels import raw_bin_of
from planktonray.pipeline.request import Selection
from planktonray.sources.ids import parse_bin_id
from planktonray.store.manifest import Manifest, covering
from planktonray.store.sql.database import Database, Relation

_WANTED = """
    CREATE OR REPLACE TABLE wanted AS
    WITH listed AS (
        SELECT DISTINCT ON (image_id) * EXCLUDE (label, split, stamp, archive),
               bool_or(archive) OVER same AS archive, list(digest) OVER same AS digests,
               bool_or(archive AND list_contains($origins, origin)
                       AND ($since::TIMESTAMP IS NULL OR time >= $since)
                       AND ($until::TIMESTAMP IS NULL OR time < $until)
                       AND (len($instruments::VARCHAR[]) = 0 OR list_contains($instruments, instrument))
               ) OVER same AS asked
        FROM files WINDOW same AS (PARTITION BY image_id)
        ORDER BY image_id, (source, digest) IN (SELECT (source, stamp) FROM unreadable),
                 roi IS NULL, NOT files.archive, NOT list_contains($origins, origin), source
    )
    SELECT f.* EXCLUDE (asked) REPLACE (image_id AS image_id, coalesce(f.bin_id, l.bin_id) AS bin_id)
    FROM listed f FULL JOIN labels l USING (image_id) WHERE asked OR l.label IS NOT NULL
"""
_PENDING = """
    WITH stored AS (FROM (SELECT *, true AS raw FROM raw_images UNION ALL SELECT *, false FROM file_images)
                    SEMI JOIN wanted USING (image_id)),
    vectors AS (FROM (SELECT image_id, feature_set, archive, digest FROM file_features
                      UNION ALL SELECT image_id, feature_set, archive, digest FROM raw_features)
                SEMI JOIN wanted USING (image_id)),
    stale AS (SELECT DISTINCT image_id FROM vectors v JOIN wanted w USING (image_id)
              WHERE NOT list_contains(digests, v.digest)),
    state AS (
        SELECT image_id, coalesce(s.bin_id, w.bin_id) AS bin_id, coalesce(s.roi, w.roi) AS roi,
               coalesce(s.time, w.time) AS time, if(s.image_id IS NULL, w.year, s.year) AS year,
               coalesce(s.instrument, w.instrument) AS instrument,
               coalesce(w.source, if(s.raw, b.source, s.source)) AS source, w.origin, w.position, w.digest,
               coalesce(w.archive, false) AS archive, s.image_id IS NOT NULL AS stored,
               v.image_id IS NOT NULL AS has_vector,
               s.raw IS FALSE AND image_id IN (FROM stale) AS changed, w.archive AND NOT v.archive AS newly_archive,
               if(s.raw, b.source, NULL) AS roi_source, b.hdr_source, b.adc_source
        FROM wanted w LEFT JOIN stored s USING (image_id)
        LEFT JOIN (FROM vectors WHERE feature_set = $feature_set) v USING (image_id)
        LEFT JOIN bins b ON b.bin_id = s.bin_id
    )
    FROM state WHERE (NOT has_vector OR NOT stored OR changed OR newly_archive) AND source IS NOT NULL
        AND NOT EXISTS (FROM unreadable u WHERE u.source = state.source AND u.stamp = state.digest)
    ORDER BY roi_source, origin, position, source
"""
_COLUMNS = [field.name for field in fields(ImageJob) if field.name != "raw"]


def plan_images(
    db: Database, manifest: Manifest, feature_set: str, origins: Collection[str], selection: Selection
) -> Relation:
    """A row for each, in the order that is fastest to read. `image_jobs` turns them into work."""
    db.define_stored(manifest, "files", "labels", "bins")
    db.define(
        unreadable=f"(FROM {db.stored(manifest, 'rejects')} WHERE kind = 'image' AND stamp NOT NULL)",
    )
    db.execute(
        _WANTED,
        origins=list(origins),
        since=selection.since,
        until=selection.until,
        instruments=list(selection.instruments),
    )
    bin_ids = db.table("SELECT DISTINCT bin_id FROM wanted WHERE bin_id IS NOT NULL")["bin_id"].to_pylist()
    times = [bin_id.time for text in bin_ids if (bin_id := parse_bin_id(text))]
    db.define(
        raw_images=db.scan("images", covering(manifest.select("images", raw=True), times)),
        raw_features=db.scan("features", covering(manifest.select("features", feature_set, raw=True), times)),
        file_images=db.stored(manifest, "images", raw=False),
        file_features=db.stored(manifest, "features", raw=False),
    )
    return db.create(_PENDING, feature_set=feature_set)


def image_jobs(pending: Relation) -> Iterator[ImageJob]:
    for chunk in pending.db.chunks(f"FROM {pending}", size=8192):
        for row in chunk.to_pylist():
            yield ImageJob(raw=raw_bin_of(row), **{name: row[name] for name in _COLUMNS})
