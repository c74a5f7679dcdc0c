"""Taking sizes from a lab's feature files. They replace those that the store has for the same images."""

from collections.abc import Mapping

import numpy as np

from planktonray.cluster.session import Cluster
from planktonray.errors import InputError
from planktonray.pipeline.extract.sizes import write_sizes
from planktonray.pipeline.imports import note_import, standing_import
from planktonray.pipeline.progress import progress
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Imported, Reject
from planktonray.sources.ids import BinId, roi_id
from planktonray.sources.tables.feature_files import read_feature_file
from planktonray.store.manifest import File, overlapping
from planktonray.store.schemas import rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

_TASK_FILES = 200


def import_sizes(writer: Writer, cluster: Cluster, files: Mapping[BinId, tuple[str, str]], source: str) -> Imported:
    ordered = sorted(files.items(), key=lambda item: item[0].time)
    stored = set(writer.read("bins", columns=["bin_id"])["bin_id"].to_pylist())
    waiting, digest = sum(bin_id.text not in stored for bin_id in files), digest_of(ordered)
    if same := standing_import(writer.manifest, "sizes", digest):
        return Imported(writer.manifest.imports[same].rows, 0, waiting, same)
    check_visible(cluster, writer.store, [source])
    name, failed = writer.manifest.new_name("import", writer.manifest.imports), []
    tasks = [ordered[start : start + _TASK_FILES] for start in range(0, len(ordered), _TASK_FILES)]
    with progress("Importing sizes", len(ordered), "files") as advance:
        for task, (written, rejects) in zip(tasks, cluster.map(_import, (writer.store, name), tasks), strict=True):
            ids = writer.store.read("sizes", written, ["image_id"])["image_id"].combine_chunks()
            writer.drop(overlapping(writer.manifest.select("sizes"), written), "image_id", ids)
            writer.swap([], written)
            failed += rejects
            advance(len(task))
    if not (rows := writer.manifest.rows("sizes", name)):
        return Imported(0, 0, waiting, None, failed)
    note_import(writer, name, "sizes", source, rows, "" if failed else digest)
    return Imported(rows, rows, waiting, name, failed)


def _import(shared: tuple[Store, str], task: list[tuple[BinId, tuple[str, str]]]) -> tuple[list[File], list[Reject]]:
    (store, name), rows, values, rejects = shared, [], [], []
    for bin_id, (location, _) in task:
        try:
            sizes = read_feature_file(location)
        except InputError as error:
            rejects.append(Reject(location, "sizes", str(error).removeprefix(location).lstrip(", ")))
            continue
        keys = {"bin_id": bin_id.text, "time": bin_id.time, "year": bin_id.time.year, "instrument": bin_id.instrument}
        rows += [keys | {"image_id": roi_id(bin_id.text, number)} for number in sizes]
        values += sizes.values()
    return write_sizes(
        store, rows_to_table("sizes", rows), np.array(values, np.float32).reshape(-1, 5), True, name
    ), rejects
