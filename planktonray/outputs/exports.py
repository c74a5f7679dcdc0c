"""Selected images as folders of PNGs or as an EcoTaxa import archive."""

import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa

from planktonray.errors import InputError
from planktonray.outputs.results import FORMULA, replacing
from planktonray.pipeline.pixels import Archive
from planktonray.pipeline.vectors import files_holding
from planktonray.records import ANOMALY, Location, Row
from planktonray.sources.files.images import encode_png
from planktonray.sources.ids import parse_name
from planktonray.sources.locations import absolute, is_inside, make_folder, os_errors, resolve
from planktonray.store.manifest import Manifest
from planktonray.store.schemas import SAMPLE_FACTS, SCHEMAS
from planktonray.store.sql.corrections import corrected_bins, corrected_images
from planktonray.store.sql.database import connect
from planktonray.store.sql.query import require_column
from planktonray.store.sql.units import with_micrometres
from planktonray.store.sql.verdicts import verdicts

_BATCH = 20_000
_ECOTAXA_TEXT = 250  # characters
# EcoTaxa's name, and ours.
_ECOTAXA_NUMBERS = {
    "object_lat": "latitude",
    "object_lon": "longitude",
    "object_depth_min": "depth",
    "object_depth_max": "depth",
}
_ECOTAXA_NUMBERS |= {
    f"object_{name}": name for name in (*SCHEMAS["sizes"].names[5:], "length_um", "esd_um", "biovolume_um3")
}
_ECOTAXA_NUMBERS |= {"acq_volume_ml": "ml_analyzed"}
_ECOTAXA_FACTS = {f"sample_{name.removeprefix('sample_')}": name for name in SAMPLE_FACTS}
_ECOTAXA_COLUMNS = {
    **dict.fromkeys(("img_file_name", "object_id", "object_date", "object_time"), "[t]"),
    **dict.fromkeys(("object_annotation_category", "object_annotation_status"), "[t]"),
    **dict.fromkeys(("object_width", "object_height", "object_score"), "[f]"),
    **dict.fromkeys(("sample_id", "acq_id", "acq_instrument", *_ECOTAXA_FACTS), "[t]"),
    **dict.fromkeys(_ECOTAXA_NUMBERS, "[f]"),
}


def safe_name(text: str) -> str:
    """A file name on any system. Names that had to change stay distinct."""
    plain = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", text).strip(" .")[:80]
    reserved = re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", plain, re.IGNORECASE)
    return plain if plain == text and not reserved else f"{plain}_{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def export_folder(manifest: Manifest, output: Location) -> str:
    target = absolute(output)
    if inside := [source for source in manifest.sources if is_inside(target, source)]:
        raise InputError(
            f"{target} is inside the source {inside[0]}, where the next run would read it. Export elsewhere."
        )
    return target


def _with_pixels(selection: pa.RecordBatchReader, archive: Archive, unread: list[str]) -> Iterator[tuple[Row, Any]]:
    require_column(selection, "image_id")
    seen: set[str] = set()
    for batch in selection:
        for start in range(0, len(batch), _BATCH):
            rows = {str(row["image_id"]): row for row in batch.slice(start, _BATCH).to_pylist()}
            ids = rows.keys() - seen
            seen |= ids
            for known in _stored_facts(archive, ids):
                rows[known["image_id"]] |= {"verdict": known["verdict"], "stored": known}
            for image_id, pixels in archive.read(ids):
                if isinstance(pixels, Exception):
                    unread.append(f"{image_id}: {pixels}")
                else:
                    yield rows[image_id], pixels


def _stored_facts(archive: Archive, ids: Collection[str]) -> list[Row]:
    """Corrected times and verdicts hold whatever the query selects."""
    manifest = archive.manifest
    with connect(archive.store) as db:
        db.define(wanted=pa.table({"image_id": pa.array(list(ids), pa.string())}))
        images, sizes, bins = (
            db.scan(table, files_holding(manifest, table, None, ids)) for table in ("images", "sizes", "bins")
        )
        corrections, place = db.stored(manifest, "corrections"), ("latitude", "longitude", "depth")
        return db.rows(f"""
            SELECT image_id, i.time, i.bin_id, verdict, i.site, cruise, b.cast, niskin, sample_type, ml_analyzed,
                   {", ".join(f"coalesce(b.{name}, f.{name}) AS {name}" for name in place)},
                   s.* EXCLUDE (image_id, bin_id, time, year, instrument)
            FROM wanted LEFT JOIN {corrected_images(images, corrections, True)} i USING (image_id)
            LEFT JOIN {verdicts(db, manifest, manifest.current_bank)} USING (image_id)
            LEFT JOIN {with_micrometres(manifest, sizes)} s USING (image_id)
            LEFT JOIN (SELECT DISTINCT ON (image_id) * FROM {db.stored(manifest, "files")}) f USING (image_id)
            LEFT JOIN {corrected_bins(bins, corrections)} b ON b.bin_id = i.bin_id""")


def _class_of(row: Row) -> tuple[str | None, bool]:
    """The class that the query gives, and whether it is a label rather than a prediction."""
    if row.get("label") is not None:
        return str(row["label"]), True
    predicted = row.get("class") or (ANOMALY if row.get("is_anomaly") else row.get("nearest_class"))
    is_ours = "class" not in row or "verified" in row  # else the query has made up a class of its own
    if predicted and row["verdict"] and (is_ours or predicted == row["verdict"]):
        return row["verdict"], True
    return predicted and str(predicted), False


def export_images(selection: pa.RecordBatchReader, archive: Archive, folder: str) -> tuple[int, list[str]]:
    """Returns how many were written, and why any others were not."""
    fs, root = resolve(folder)
    written, unread = 0, list[str]()
    with os_errors():
        for row, pixels in _with_pixels(selection, archive, unread):
            name, _ = _class_of(row)
            below = f"/{safe_name(name)}" if name else ""
            make_folder(folder + below)
            fs.pipe_file(f"{root}{below}/{safe_name(row['image_id'])}.png", encode_png(pixels))
            written += 1
    return written, unread


def export_ecotaxa(selection: pa.RecordBatchReader, archive: Archive, location: str) -> tuple[int, list[str]]:
    text, unread = io.StringIO(), list[str]()
    table = csv.writer(text, delimiter="\t", lineterminator="\n")
    table.writerows([_ECOTAXA_COLUMNS, _ECOTAXA_COLUMNS.values()])
    with replacing(location) as file, zipfile.ZipFile(file, "w") as out:
        for row, pixels in _with_pixels(selection, archive, unread):
            name = f"{safe_name(row['image_id'])}.png"
            out.writestr(name, encode_png(pixels))
            table.writerow(map(_ecotaxa_cell, _ecotaxa_row(row, name, pixels.shape)))
        written = len(out.namelist())
        # Without the byte-order mark EcoTaxa reads Latin-1.
        out.writestr("ecotaxa_planktonray.tsv", text.getvalue().encode("utf-8-sig"), zipfile.ZIP_DEFLATED)
    return written, unread


def _ecotaxa_row(row: Row, file: str, shape: Sequence[int]) -> list[Any]:
    time = row["time"] if isinstance(row.get("time"), datetime) else row["stored"]["time"]
    name, labelled = _class_of(row)
    name = None if name == ANOMALY or len(name or "") > _ECOTAXA_TEXT else name
    sample = row["stored"]["bin_id"] or "images"
    return [
        *(file, row["image_id"], time and f"{time:%Y%m%d}", time and f"{time:%H%M%S}"),
        *(name, name and ("validated" if labelled else "predicted"), shape[1], shape[0], row.get("score")),
        *(sample, sample, "IFCB" if parse_name(sample).bin else None),
        *(row["stored"][name] and row["stored"][name][:_ECOTAXA_TEXT] for name in _ECOTAXA_FACTS.values()),
        *(None if (value := row["stored"][name]) is None else round(value, 6) for name in _ECOTAXA_NUMBERS.values()),
    ]


def _ecotaxa_cell(value: Any) -> Any:
    return re.sub(FORMULA, r"'\1", value) if isinstance(value, str) else value
