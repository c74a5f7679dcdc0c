"""Taking an expert's labels into the store."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import pyarrow.compute as pc

from planktonray.errors import InputError
from planktonray.log import log
from planktonray.pipeline.imports import record_import
from planktonray.pipeline.labels.resolve import refresh_labels
from planktonray.pipeline.vectors import files_holding
from planktonray.records import ANOMALY, Imported
from planktonray.sources.ids import parse_name
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import connect
from planktonray.store.writer import Writer, now


def import_labels(
    writer: Writer, labels: Mapping[str, str], origin: str, origins: Mapping[str, str] | None = None
) -> Imported:
    """They outrank labelled folders and earlier imports. `unclassified` withdraws a label.

    `origins` are by image, where they differ.
    """
    if any(label.lower() == ANOMALY for label in labels.values()):
        raise InputError(f"{origin} uses the label {ANOMALY!r}, which is reserved. Give the group a name of its own.")
    rows, recorded = [], _next_time(writer)
    for image_id, label in labels.items():
        name = parse_name(image_id)
        known = {"bin_id": name.bin.text, "year": name.bin.time.year} if name.bin and name.roi is not None else {}
        own = origins[image_id] if origins else origin
        rows.append({"image_id": image_id, "label": label, "origin": own, "recorded": recorded} | known)
    manifest = writer.manifest
    with connect(writer.store) as db:
        db.define(
            given=rows_to_table("label_imports", rows),
            images=db.scan("images", files_holding(manifest, "images", None, labels)),
            earlier=db.stored(manifest, "label_imports"),
        )
        absent = db.rows("SELECT image_id, bin_id FROM given ANTI JOIN images USING (image_id) ORDER BY ALL")
        if strangers := [row["image_id"] for row in absent if not row["bin_id"]]:
            raise InputError(f"{origin}: {len(strangers):,} ids, such as {strangers[0]!r}, name no image in the store.")
        changed = db.value("""
            SELECT count(*) FROM given
            ANTI JOIN (SELECT image_id, arg_max(label, recorded) AS label FROM earlier GROUP BY ALL)
            USING (image_id, label)""")
        complete = db.table(
            """SELECT g.* REPLACE (coalesce(i.bin_id, g.bin_id) AS bin_id, coalesce(i.year, g.year) AS year)
               FROM given g LEFT JOIN images i ON i.image_id = g.image_id""",
            "label_imports",
        )
    import_id = record_import(
        writer,
        "labels",
        origin,
        complete,
        digest_of(sorted(labels.items()), *sorted((origins or {}).values())),
        changed,
    )
    refresh_labels(writer)
    if absent:
        log.warning(f"{len(absent):,} labels are for ROIs that are not in the store. They apply once their bins are.")
    return Imported(len(labels), changed, len(absent), import_id)


def _next_time(writer: Writer) -> datetime:
    """The latest import wins, also where a machine's clock is behind."""
    latest = pc.max(writer.read("label_imports", columns=["recorded"])["recorded"]).as_py()
    return max(now(), latest + timedelta(microseconds=1)) if latest else now()
