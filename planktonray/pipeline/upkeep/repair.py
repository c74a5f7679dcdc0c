"""Dropping lost and damaged files, and leaving the store so that `run` makes them again."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from planktonray.pipeline.audits.draw import forget_audits
from planktonray.pipeline.discovery import newcomers
from planktonray.pipeline.discovery.groups import forget_groupings
from planktonray.pipeline.imports import TABLES, forget_imports
from planktonray.pipeline.labels.resolve import refresh_labels
from planktonray.pipeline.metadata import rebuild_corrections
from planktonray.sources.locations import is_inside
from planktonray.sources.walk import is_vacant
from planktonray.store import settled
from planktonray.store.lock import exclusive
from planktonray.store.maintenance import find_damage
from planktonray.store.manifest import DamagedManifestError, File, Manifest
from planktonray.store.sql.database import Database, connect
from planktonray.store.storage import Store
from planktonray.store.upgrade import is_outdated
from planktonray.store.writer import Writer

_IRREPLACEABLE = {
    "label_history": "Part of the history of labels is lost. The labels themselves are not.",
    "evaluations": "Some results in the evaluations view are lost. `evaluate` measures again.",
    **dict.fromkeys(("audit_images", "audit_strata"), "{owner} is lost, though not its verdicts. Draw a new audit."),
    "alerts": "The episodes of {owner} are raised again while it is current.",
    "shown_alerts": "Episodes that had been shown will count as new.",
    "alert_notes": "Notes on episodes are lost.",
    "groupings": "The groups are lost, though not the labels made from them. `discover` makes new ones.",
    "models": "The model behind {owner} is lost. Its vectors stay, but no further image can get one.",
    "model_images": "The list of images that {owner} learned from is lost, so evaluating it may flatter it.",
}


@dataclass(frozen=True)
class Repair:
    dropped: list[str]  # each file, with what was wrong
    lost: list[str]  # what `run` cannot make again


def repair(store: Store, quick: bool) -> Repair:
    if not store.versions():
        store.manifest()  # which says that there is no store
    with exclusive(store):
        manifest, set_aside = _last_whole_manifest(store)
        damage = find_damage(store, manifest, quick)
        lost = [
            f"What the commit {path} added is lost. Repeat any import or removal that it held." for path in set_aside
        ]
        if damage:
            writer = Writer(store, manifest)
            lost += _what_is_lost(manifest, damage)
            _drop(writer, damage)
            writer.commit()
    return Repair(
        [*(f"{path} is damaged" for path in set_aside), *(f"{f.path} {why}" for f, why in damage.items())], lost
    )


def _last_whole_manifest(store: Store) -> tuple[Manifest, list[str]]:
    set_aside: list[str] = []
    while True:
        try:
            return store.manifest(), set_aside
        except DamagedManifestError:
            if len(store.versions()) == 1:
                raise
            set_aside.append(store.set_aside_manifest())


def _what_is_lost(manifest: Manifest, damage: Collection[File]) -> list[str]:
    lost = []
    for file in damage:
        if file.table in TABLES.values() and (record := manifest.imports.get(file.owner)):
            source = record.source or "the metadata of an earlier release"
            lost.append(f"{file.owner} is lost: {record.rows:,} rows of imported {record.kind}. Import {source} again.")
        elif is_outdated(manifest) and file.table in ("label_imports", "corrections"):
            kind = "labels" if file.table == "label_imports" else "metadata"
            lost.append(f"{file.rows:,} rows of imported {kind} are lost. Import them again.")
        elif file.table == "banks" and file.owner != manifest.current_bank:
            lost.append(
                f"{file.owner} can score nothing more. `train` fits it again from the same labels and settings."
            )
        elif file.table in _IRREPLACEABLE:
            lost.append(_IRREPLACEABLE[file.table].format(owner=file.owner))
    if any(file.table in ("features", "images", "bins") for file in damage):
        away = [place for place in manifest.sources if is_vacant(place)]
        lost += [f"{place} is gone or empty, so what was dropped of it cannot be read again." for place in away]
    return list(dict.fromkeys(lost))


def _drop(writer: Writer, damage: Collection[File]) -> None:
    tables = {file.table for file in damage}
    writer.swap(damage, [])
    writer.upgrade()
    writer.recount()
    writer.unsettle(settled.LABELS, settled.ALERTS, settled.AUDITS, *map(settled.catalogue, writer.manifest.sources))
    writer.unsettle_images()
    lost_imports = {file.owner for file in damage if file.table in TABLES.values()}
    forget_imports(writer, lost_imports & writer.manifest.imports.keys())
    if tables & {"corrections", "metadata_imports"}:
        rebuild_corrections(writer)
    forget_audits(writer, {file.owner for file in damage if file.table in ("audit_images", "audit_strata")})
    forget_groupings(writer, {file.owner for file in damage if file.table == "groupings"})
    if tables & {*newcomers.TABLES, "features", "bins"}:
        newcomers.forget_newcomers(writer)
    for bank in {file.owner for file in damage if file.table == "mismatches"}:
        writer.swap(writer.manifest.select("compositions", bank), [])
    for bank in {file.owner for file in damage if file.table == "alerts"}:  # morphology is judged on changed days
        writer.swap(writer.manifest.select("day_summaries", bank), [])
    with connect(writer.store) as db:
        for year in {file.year for file in damage if file.raw or file.table == "bins"}:
            _recount_bins(writer, db, year)
        for place in {file.owner for file in damage if file.table == "files"}:
            _restore_catalogue(writer, db, place)
    refresh_labels(writer)


def _recount_bins(writer: Writer, db: Database, year: int | None) -> None:
    """Make the year's rows in `bins` say what the other tables still hold. A bin with no stamp is read again."""
    for table in ("bins", "images", "features", "scores"):
        files = writer.manifest.select(table, raw=table != "bins")
        db.define(**{table: db.scan(table, [file for file in files if file.year == year])})
    rows = db.table(
        """
        WITH held AS (SELECT bin_id, count(*) AS n, min(source) AS roi FROM images GROUP BY ALL),
        sets AS (SELECT bin_id, list(DISTINCT feature_set ORDER BY feature_set) AS sets FROM features GROUP BY ALL),
        unlisted AS (
            SELECT DISTINCT bin_id, time, year, instrument FROM (FROM images UNION ALL BY NAME
                SELECT bin_id, time, year, instrument FROM features UNION ALL BY NAME FROM scores)
            ANTI JOIN bins USING (bin_id))
        SELECT b.* REPLACE (coalesce(sets, []) AS feature_sets, if(status = 'done' AND n IS NULL, NULL, stamp) AS stamp)
        FROM bins b LEFT JOIN held USING (bin_id) LEFT JOIN sets USING (bin_id)
        UNION ALL BY NAME
        SELECT unlisted.*, 'done' AS status, coalesce(n, 0) AS images, coalesce(sets, []) AS feature_sets,
               coalesce(roi, '') AS source, coalesce(roi[:-4], '') || 'hdr' AS hdr_source,
               coalesce(roi[:-4], '') || 'adc' AS adc_source
        FROM unlisted LEFT JOIN held USING (bin_id) LEFT JOIN sets USING (bin_id)""",
        "bins",
    )
    writer.upsert_bins(rows)


def _restore_catalogue(writer: Writer, db: Database, place: str) -> None:
    """From the stored images, so that files keep their ids and labels until the source is listed again."""
    manifest = writer.manifest
    db.define_stored(manifest, "labels")
    rows = db.table(
        f"""
        SELECT i.*, NULL AS position, NULL AS stamp, digest, archive, if(l.origin = $place, label, NULL) AS label,
               if(l.origin = $place, split, NULL) AS split, $place AS origin,
               NULL AS latitude, NULL AS longitude, NULL AS depth
        FROM {db.stored(manifest, "images", raw=False)} i LEFT JOIN labels l USING (image_id)
        JOIN (SELECT image_id, min(digest) AS digest, bool_or(archive) AS archive
              FROM {db.stored(manifest, "features", raw=False)} GROUP BY ALL) USING (image_id)
        WHERE digest IS NOT NULL AND image_id NOT IN (SELECT image_id FROM {db.stored(manifest, "departed_files")})
          AND image_id NOT IN (SELECT image_id FROM {db.stored(manifest, "files", place)})""",
        "files",
        place=place,
    )
    own = [number for number, source in enumerate(rows["source"].to_pylist()) if is_inside(source, place)]
    writer.append("files", rows.take(pa.array(own, pa.int64())), owner=place)
