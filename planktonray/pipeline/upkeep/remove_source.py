"""Taking a source, or one of its roles, out of the store."""

from planktonray.errors import InputError
from planktonray.pipeline.dropping import drop_rois, stop_counting
from planktonray.pipeline.imports import forget_imports
from planktonray.pipeline.inventory.catalogue import point_at_files
from planktonray.pipeline.labels.resolve import refresh_labels
from planktonray.pipeline.metadata import dashboard_import, rebuild_corrections
from planktonray.pipeline.rejects import replace_rejects
from planktonray.sources.locations import is_inside
from planktonray.store import settled
from planktonray.store.sql.database import Database, connect
from planktonray.store.writer import Writer

_WITHOUT_ROLE = {"archive": "false AS archive", "labels": "NULL AS label, NULL AS split"}


def remove_source(writer: Writer, place: str, role: str | None) -> None:
    """What another source also holds stays, or comes back from there with the next `run`."""
    manifest = writer.manifest
    if role and role not in manifest.sources[place]:
        raise InputError(f"{place} is not known as {role}, only as {' and '.join(manifest.sources[place])}.")
    left = [other for other in manifest.sources[place] if role and other != role]
    sources = {other: roles for other, roles in (manifest.sources | {place: left}).items() if roles}
    archives = [other for other, roles in sources.items() if "archive" in roles]

    def leaves(location: str) -> bool:
        return is_inside(location, place) and not any(is_inside(location, other) for other in archives)

    writer.update(sources=sources, detached=tuple(other for other in manifest.detached if other in sources))
    bins = [
        row["bin_id"] for row in writer.read("bins", columns=["bin_id", "source"]).to_pylist() if leaves(row["source"])
    ]
    drop_rois(writer, bins)
    writer.drop(writer.manifest.select("bins"), "bin_id", bins)
    images = writer.store.read("images", manifest.select("images", raw=False), ["image_id", "source"]).to_pylist()
    listed = writer.read("files", place, ["image_id"])["image_id"].to_pylist()
    with connect(writer.store) as db:
        _update_catalogue(writer, db, place, role if left else None)
        refresh_labels(writer)
        affected = {*listed, *(row["image_id"] for row in images if leaves(row["source"]))}
        _drop_images(writer, db, affected, "archive" in manifest.sources[place] and "archive" not in left)
        point_at_files(writer, db)
    if name := dashboard_import(writer.manifest, place):
        forget_imports(writer, [name])
        rebuild_corrections(writer)
    gone = set(bins)
    replace_rejects(writer, lambda old: old.origin == place or (old.bin_id in gone and old.kind == "duplicate"), [])


def _update_catalogue(writer: Writer, db: Database, place: str, role: str | None) -> None:
    old = writer.manifest.select("files", place)
    rows = db.chunks(f"SELECT * REPLACE ({_WITHOUT_ROLE[role]}) FROM {db.scan('files', old)}", "files") if role else []
    writer.swap(old, writer.store.write("files", rows, owner=place))
    writer.unsettle(settled.catalogue(place))
    writer.unsettle_images()


def _drop_images(writer: Writer, db: Database, ids: set[str], was_archive: bool) -> None:
    """Those of these that are neither counted nor labelled any more. Only an archive takes counted images with it."""
    evidence = db.stored(writer.manifest, "files") if was_archive else db.stored(writer.manifest, "features", raw=False)
    counted = db.table(f"SELECT image_id FROM {evidence} WHERE archive")["image_id"].to_pylist()
    stop_counting(writer, ids - set(counted))
