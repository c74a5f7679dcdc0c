"""Taking an expert's labels into the store."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from planktonray.errors import InputError
from planktonray.log import log
from planktonray.pipeline.imports import forget_imports, record_import
from planktonray.pipeline.labels.resolve import refresh_labels
from planktonray.pipeline.vectors import files_holding
from planktonray.records import ANOMALY, Imported, Row
from planktonray.sources.ids import parse_name
from planktonray.store.inbox import Action
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import connect, no_rows
from planktonray.store.writer import Writer, now


def import_labels(
    writer: Writer, labels: Mapping[str, str], origin: str, origins: Mapping[str, str] | None = None
) -> Imported:
    """They outrank labelled folders and earlier imports. `unclassified` withdraws a label.

    `origins` are by image, where they differ.
    """
    require_usable(labels.values(), origin)
    labels = labels if origins else _by_file_name(writer, labels)
    rows, absent, changed = _label_rows(writer, labels, {**dict.fromkeys(labels, origin), **(origins or {})})
    if strangers := [row["image_id"] for row in absent if not row["bin_id"]]:
        raise InputError(f"{origin}: {len(strangers):,} ids, such as {strangers[0]!r}, name no image in the store.")
    digest = digest_of(sorted(labels.items()), *sorted((origins or {}).values()))
    import_id = record_import(writer, "labels", origin, rows, digest, changed)
    refresh_labels(writer)
    if absent:
        log.warning(f"{len(absent):,} labels are for ROIs that are not in the store. They apply once their bins are.")
    return Imported(len(labels), changed, len(absent), import_id)


def _by_file_name(writer: Writer, labels: Mapping[str, str]) -> dict[str, str]:
    """A table may give a file by its name, if only one image has that name."""
    names = pa.array([name for name in labels if "~" not in name and parse_name(name).roi is None], pa.string())
    with connect(writer.store) as db:
        db.define(
            names=pa.table({"name": names}),
            files=db.stored(writer.manifest, "files") if len(names) else no_rows("files"),
        )
        found = db.rows("""
            SELECT name, min(image_id) AS image_id FROM names JOIN files ON name = parse_filename(source, true)
            WHERE name NOT IN (SELECT image_id FROM files) GROUP BY ALL HAVING count(DISTINCT image_id) = 1""")
    ids = {row["name"]: row["image_id"] for row in found}
    return {ids.get(name, name): label for name, label in labels.items()}


def require_usable(labels: Iterable[str], origin: str) -> None:
    if any(label.lower() == ANOMALY for label in labels):
        raise InputError(f"{origin} uses the label {ANOMALY!r}, which is reserved. Give the group a name of its own.")


def import_sittings(writer: Writer, actions: Sequence[Action]) -> None:
    """The labels of each sitting join its import, and those that were undone leave it."""
    undone = {action.undoes for action in actions if action.undoes}
    writer.drop(writer.manifest.select("label_imports"), "action", undone)
    for sitting, together in groupby(
        (one for one in actions if one.labels and one.id not in undone), lambda one: one.sitting
    ):
        own = list(together)
        known = _known_images(writer, {image_id for action in own for image_id in action.labels})
        start, rows = _next_time(writer), []
        for number, action in enumerate(own):
            keys = {"recorded": start + timedelta(microseconds=number), "action": action.id}
            rows += [
                {"image_id": one, "label": label, "origin": action.origins.get(one, sitting)} | known[one] | keys
                for one, label in action.labels.items()
            ]
        _extend_import(writer, sitting, rows_to_table("label_imports", rows))
    imports = writer.manifest.imports
    sittings = {
        name: writer.manifest.rows("label_imports", name)
        for name, one in imports.items()
        if one.kind == "labels" and one.digest == one.source
    }
    writer.update(imports=imports | {name: replace(imports[name], rows=count) for name, count in sittings.items()})
    forget_imports(writer, [name for name, count in sittings.items() if not count])
    refresh_labels(writer)


def _extend_import(writer: Writer, sitting: str, rows: pa.Table) -> None:
    """A sitting's name is its digest too."""
    if name := next((name for name, one in writer.manifest.imports.items() if one.digest == sitting), None):
        writer.put("label_imports", pa.concat_tables([writer.read("label_imports", name), rows]), name)
    else:
        record_import(writer, "labels", sitting, rows, sitting, len(rows))


def _known_images(writer: Writer, ids: Collection[str]) -> dict[str, Row]:
    """Each one's bin and year, which a ROI's id gives too, and whether it is `stored`."""
    with connect(writer.store) as db:
        db.define(wanted=pa.table({"image_id": pa.array(list(ids), pa.string())}))
        images = db.scan("images", files_holding(writer.manifest, "images", None, ids))
        rows = db.rows(f"SELECT image_id, bin_id, year, true AS stored FROM {images} SEMI JOIN wanted USING (image_id)")
    known = {row["image_id"]: row for row in rows}
    for image_id in (one for one in ids if one not in known):
        name = parse_name(image_id)
        found = name.bin if name.roi is not None else None
        known[image_id] = {"image_id": image_id, "bin_id": found and found.text, "year": found and found.time.year}
    return known


def _label_rows(
    writer: Writer, labels: Mapping[str, str], origins: Mapping[str, str]
) -> tuple[pa.Table, list[Row], int]:
    """Also the images that the store lacks, and how many labels differ from the last import's."""
    known, recorded = _known_images(writer, labels), _next_time(writer)
    rows = [
        known[one] | {"label": label, "origin": origins[one], "recorded": recorded} for one, label in labels.items()
    ]
    given = rows_to_table("label_imports", rows)
    with connect(writer.store) as db:
        db.define(given=given, earlier=db.stored(writer.manifest, "label_imports"))
        changed = db.value("""
            SELECT count(*) FROM given
            ANTI JOIN (SELECT image_id, arg_max(label, recorded) AS label FROM earlier GROUP BY ALL)
            USING (image_id, label)""")
    return given, [row for row in rows if "stored" not in row], changed


def _next_time(writer: Writer) -> datetime:
    """The latest import wins, also where a machine's clock is behind."""
    latest = pc.max(writer.read("label_imports", columns=["recorded"])["recorded"]).as_py()
    return max(now(), latest + timedelta(microseconds=1)) if latest else now()
