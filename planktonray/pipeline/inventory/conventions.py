"""What other tools' layouts mean, as rules on a source's listed files. docs/sources.md lists them."""

import posixpath
from collections.abc import Sequence

import pyarrow as pa

from planktonray.errors import InputError
from planktonray.pipeline.request import Source
from planktonray.records import Reject, Row
from planktonray.sources.ids import parse_name
from planktonray.sources.listing import FoundBin
from planktonray.sources.tables.ecotaxa import EcotaxaObject, lists_objects, read_ecotaxa
from planktonray.sources.tables.label_files import plain_image_id
from planktonray.store.schemas import SCHEMAS
from planktonray.store.sql.database import Relation, text_table

_FOLDER = "regexp_replace(source, '/[^/]*$', '')"
_STEM = r"regexp_replace(source, '\.[^./]*$', '')"
_MASK_ENDING = "'(?i)[-_](bin|binary|mask|blob|seg)$'"
# What the files are, whether that fails the job, and the condition that finds them.
_NO_ORGANISMS = {
    "FlowCam collages; export its particles as single images": (
        True,
        f"""regexp_matches(key, '(?i)_[0-9]{{6}}(_bin)?\\.tiff?$') AND (
                {_FOLDER} IN (SELECT {_FOLDER} FROM tables WHERE source ILIKE '%.lst')
                OR {_STEM} || '_bin' IN (SELECT {_STEM} FROM listed))""",
    ),
    "sheets of many images": (
        False,
        "regexp_matches(key, '(?i)(^|[-_ /])(mosaic|collage|montage|contact.?sheet)[-_ 0-9]*[.][a-z]+$')",
    ),
    "segmentation masks": (
        False,
        f"""regexp_matches(source, '(?i)(IFCB[0-9]+|_[0-9]{{6}})_blobs?(_v[0-9]+)?([.]zip!)?/')
            OR archive AND label IS NULL AND regexp_matches(key, '(?i)(^|/)(blobs|masks)/')
            OR regexp_matches({_STEM}, {_MASK_ENDING}) AND (
                bin_id IS NOT NULL OR regexp_replace({_STEM}, {_MASK_ENDING}, '') IN (
                    SELECT regexp_replace({_STEM}, '_rawcolor$', '') FROM listed))""",
    ),
}
# iRfcb's index follows every class of an export. Names that would then be one, as type_001 and type_002, are real.
_WITHOUT_INDEX = """
    UPDATE {files} SET label = label[:-5]
    WHERE above IN (SELECT above FROM {files} WHERE label IS NOT NULL GROUP BY ALL
                    HAVING bool_and(roi IS NOT NULL AND regexp_matches(label, '._[0-9]{{3}}$'))
                       AND count(DISTINCT label) = count(DISTINCT label[:-5]))
      AND label[:-5] IN (SELECT label[:-5] FROM {files} GROUP BY ALL HAVING count(DISTINCT label) = 1)"""
_OF_OBJECTS = ("image_id", "bin_id", "instrument", "roi", "time", "year", "label", "latitude", "longitude", "depth")


def apply_conventions(
    files: Relation, source: Source, tables: Sequence[str], bins: Sequence[FoundBin], by_level: bool
) -> list[Reject]:
    """`by_level` says that the user has named the folders that are classes."""
    db, rejects = files.db, []
    db.define(listed=str(files), tables=text_table({"source": tables}))
    db.define(
        unpacked=pa.table(
            {"base": pa.array([one.files.roi[:-4] for one in bins if one.files.roi.endswith(".csv")], pa.string())}
        )
    )
    db.execute(f"DELETE FROM {files} WHERE {_FOLDER} || '/' || bin_id IN (FROM unpacked)")  # the bin holds them
    for what, (fails, condition) in _NO_ORGANISMS.items():
        if count := db.value(f"DELETE FROM {files} WHERE {condition}"):
            rejects.append(
                Reject(
                    source.location, "name", f"{count:,} files are left out as {what}", fails, origin=source.location
                )
            )
    rejects += _follow_ecotaxa(files, source, [table for table in tables if not table.lower().endswith(".lst")])
    if source.labelled and not by_level:
        db.execute(_WITHOUT_INDEX.format(files=files))
        _require_clear_classes(files, source)
    return rejects


def _require_clear_classes(files: Relation, source: Source) -> None:
    (found,) = files.db.rows(f"""
        SELECT count(DISTINCT lower(label)) AS classes, count(DISTINCT above) AS parents, min(key) AS example
        FROM {files} WHERE above IS NOT NULL AND label IS NOT NULL""")
    if found["classes"] == 1 and found["parents"] > 1:
        raise InputError(
            f"In {source.location}, every image's folder has the same name, as in {found['example']}, so the classes "
            "may be the folders above. Say which with --class-level N, where 1 is the first folder below the source."
        )


def _follow_ecotaxa(files: Relation, source: Source, tables: Sequence[str]) -> list[Reject]:
    """A table that names files governs its folder: any other image there is no object."""
    db, rejects, rows, folders = files.db, [], [], set()
    for table in tables:
        folder = table.rpartition("/")[0]
        try:
            own = [
                _object_row(one, folder, source)
                for one in (read_ecotaxa(table) if lists_objects(table) else ())
                if one.file
            ]
        except InputError as error:  # as with a folder that cannot be listed, what it gave before stays
            rejects.append(Reject(f"{folder}/", "folder", str(error), origin=source.location))
            db.execute(f"DELETE FROM {files} WHERE starts_with(source, $folder)", folder=f"{folder}/")
            continue
        rows += own
        folders |= {f"{folder}/"} if own else set()
    if not rows:
        return rejects
    db.define(objects=pa.Table.from_pylist(rows, SCHEMAS["files"]), governed=text_table({"folder": folders}))
    others = db.value(f"""DELETE FROM {files} WHERE source NOT IN (SELECT source FROM objects)
                          AND EXISTS (FROM governed WHERE starts_with(source, folder))""")
    taken = ", ".join(f"{name} = coalesce(o.{name}, f.{name})" for name in _OF_OBJECTS if name != "label")
    db.execute(f"UPDATE {files} f SET {taken}, label = o.label, above = NULL FROM objects o WHERE o.source = f.source")
    lacking = db.value(f"SELECT count(*) FROM objects ANTI JOIN {files} USING (source)")
    notes = {
        f"{others:,} image files are left out as no object's first image": others,
        f"{lacking:,} objects have no image file": lacking,
    }
    return rejects + [
        Reject(source.location, "name", text, False, origin=source.location) for text, count in notes.items() if count
    ]


def _object_row(one: EcotaxaObject, folder: str, source: Source) -> Row:
    image_id = plain_image_id(one.object_id)
    row = {"image_id": image_id, "source": f"{folder}/{posixpath.normpath(str(one.file).replace(chr(92), '/'))}"}
    known: Row = {"bin_id": one.sample, "instrument": one.instrument, "time": one.time}
    if (name := parse_name(image_id)).bin and name.roi is not None:
        known = {"bin_id": name.bin.text, "instrument": name.bin.instrument, "time": name.time, "roi": name.roi}
    place = {"latitude": one.latitude, "longitude": one.longitude, "depth": one.depth}
    return (
        row
        | known
        | place
        | {"year": known["time"] and known["time"].year, "label": one.label if source.labelled else None}
    )
