"""Importing a lab's sizes or predictions. They replace those that the store has for the same images."""

from collections.abc import Mapping

import pyarrow as pa

from planktonray.cluster.session import Cluster
from planktonray.errors import InputError
from planktonray.pipeline.imports import note_import, standing_import
from planktonray.pipeline.progress import progress
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Imported, Reject
from planktonray.sources.ids import BinId, roi_id
from planktonray.sources.products import read_predictions, read_sizes
from planktonray.store.manifest import File, overlapping, prediction_files
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, by_year

_TASK_FILES = 200


def import_products(
    writer: Writer, cluster: Cluster, kind: str, files: Mapping[BinId, tuple[str, str]], source: str, bank: str = ""
) -> Imported:
    """`kind` is their table, and `bank` the name of a set of predictions."""
    ordered = sorted(files.items(), key=lambda item: item[0].time)
    stored = set(writer.read("bins", columns=["bin_id"])["bin_id"].to_pylist())
    waiting, digest = sum(bin_id.text not in stored for bin_id in files), digest_of(ordered, bank)
    if same := standing_import(writer.manifest, kind, digest):
        return Imported(writer.manifest.imports[same].rows, 0, waiting, same)
    check_visible(cluster, writer.store, [source])
    name, failed = writer.manifest.new_name("import", writer.manifest.imports), []

    def earlier() -> list[File]:
        return prediction_files(writer.manifest, bank) if bank else writer.manifest.select(kind)

    tasks = [ordered[start : start + _TASK_FILES] for start in range(0, len(ordered), _TASK_FILES)]
    with progress(f"Importing {kind}", len(ordered), "files") as advance:
        for task, (written, rejects) in zip(
            tasks, cluster.map(_import, (writer.store, kind, name, bank), tasks), strict=True
        ):
            ids = writer.store.read(kind, written, ["image_id"])["image_id"].combine_chunks()
            writer.drop(overlapping(earlier(), written), "image_id", ids)
            writer.swap([], written)
            failed += rejects
            advance(len(task))
    if not (rows := writer.manifest.rows(kind, name)):
        return Imported(0, 0, waiting, None, failed)
    note_import(writer, name, kind, source, rows, "" if failed else digest, bank)
    return Imported(rows, rows, waiting, name, failed)


def _import(
    shared: tuple[Store, str, str, str], task: list[tuple[BinId, tuple[str, str]]]
) -> tuple[list[File], list[Reject]]:
    (store, kind, name, bank), tables, rejects = shared, [rows_to_table(shared[1], [])], []
    for bin_id, (location, _) in task:
        try:
            found = (read_predictions if bank else read_sizes)(location)
        except InputError as error:
            rejects.append(Reject(location, kind, str(error).removeprefix(location).lstrip(", ")))
            continue
        keys = {
            "bin_id": bin_id.text,
            "time": bin_id.time,
            "year": bin_id.time.year,
            "instrument": bin_id.instrument,
            "bank": bank,
        }
        tables.append(
            rows_to_table(kind, (keys | row | {"image_id": roi_id(bin_id.text, n)} for n, row in found.items()))
        )
    years = by_year(pa.concat_tables(tables))
    return [
        file for year, rows in years for file in store.write(kind, [rows], year=year, raw=True, owner=name)
    ], rejects
