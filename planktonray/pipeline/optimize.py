"""The optimize stage: merge small files, then remove dead ones."""

from dataclasses import dataclass

from planktonray.cluster.session import Cluster
from planktonray.pipeline.progress import progress
from planktonray.pipeline.visibility import check_visible
from planktonray.records import TaskMap, serial_map
from planktonray.store.maintenance import merge, plan_merges, remove_dead_files
from planktonray.store.writer import Writer

_MERGED_BY_DRIVER = 2**31  # bytes; starting Ray takes longer than this much copying


@dataclass(frozen=True)
class Optimization:
    files_before: int
    files_after: int
    removed_files: int
    removed_bytes: int


def optimize(writer: Writer, cluster: Cluster, grace_hours: float) -> Optimization:
    before, merges = len(writer.manifest.files), list(plan_merges(writer.manifest))
    tasks: TaskMap = serial_map
    if sum(file.bytes for groups in merges for file in groups[0]) > _MERGED_BY_DRIVER:
        check_visible(cluster, writer.store)
        tasks = cluster.map
    with progress("Merging", len(merges), "files") as advance:
        for old, new in tasks(merge, writer.store, merges):
            writer.swap(old, new)
            advance(1)
            if writer.is_due:
                writer.commit()
    writer.commit()  # before anything is removed
    return Optimization(before, len(writer.manifest.files), *remove_dead_files(writer, grace_hours * 3600))
