"""The optimize stage: merge small files, then remove dead ones."""

from dataclasses import dataclass

from planktonray import defaults
from planktonray.cluster.session import Cluster
from planktonray.pipeline.discovery.groups import assign_groups
from planktonray.pipeline.discovery.index import refresh_index
from planktonray.pipeline.progress import progress
from planktonray.pipeline.visibility import check_visible
from planktonray.store.maintenance import remove_dead_files
from planktonray.store.merging import merge, plan_merges
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class Optimization:
    files_before: int
    files_after: int
    removed_files: int
    removed_bytes: int


def optimize(writer: Writer, cluster: Cluster, grace_hours: float) -> Optimization:
    longer = grace_hours if grace_hours > defaults.GRACE_HOURS else None
    if longer != writer.manifest.options.get("grace_hours"):
        writer.keep_option("grace_hours", longer)  # which every job's commits then honour
    before, merges = len(writer.manifest.files), list(plan_merges(writer.manifest, fully=True))
    if merges:
        check_visible(cluster, writer.store)
    with progress("Merging", len(merges), "files") as advance:
        for old, new in cluster.map(merge, writer.store, merges):
            writer.swap(old, new)
            advance(1)
            if writer.is_due:
                writer.commit()
    assign_groups(writer, cluster)
    for file in writer.manifest.select("index_axes"):
        refresh_index(writer, cluster, file.owner)
    writer.commit()  # before anything is removed
    return Optimization(before, len(writer.manifest.files), *remove_dead_files(writer, grace_hours * 3600))
