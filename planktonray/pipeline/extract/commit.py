"""Taking extractors' results into the manifest, without the rows that theirs replace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from planktonray.pipeline.dropping import derived_files, drop_files, drop_rois
from planktonray.pipeline.extract.bin_rows import BinRow, bin_row
from planktonray.pipeline.extract.shards import BinJob, ImageJob, ShardResult
from planktonray.pipeline.extract.sizes import keep_imported_sizes
from planktonray.pipeline.feature_sets import EncoderFactory, check_fingerprint
from planktonray.pipeline.rejects import replace_rejects
from planktonray.records import Reject
from planktonray.store.manifest import FeatureSet, File, covering
from planktonray.store.schemas import records_to_table
from planktonray.store.writer import Writer, among


def commit_shards(writer: Writer, factory: EncoderFactory, results: Sequence[ShardResult]) -> None:
    for result in (result for result in results if result.vectors):
        known = writer.manifest.feature_sets.get(factory.name)
        check_fingerprint(factory.name, known.fingerprint if known else None, result.fingerprint)
        entry = replace(
            known or FeatureSet(result.fingerprint, result.dimension),
            weights=factory.weights,
            parameters=factory.parameters,
        )
        writer.update(feature_sets=writer.manifest.feature_sets | {factory.name: entry})
    jobs = [job for result in results for job in result.shard.jobs]
    bins = {job.files.id.text: job for job in jobs if isinstance(job, BinJob)}
    images = {job.image_id: job for job in jobs if isinstance(job, ImageJob)}
    files = [file for result in results for file in result.files]
    rejects = [reject for result in results for reject in result.rejects]
    if bins:
        failed = {reject.bin_id: reject.reason for reject in rejects if reject.kind == "bin"}
        rows = [row for result in results for row in result.bins]
        _replace_bins(writer, factory.name, bins, rows, failed)
        _replace_exports(
            writer, factory.name, bins, rows, [file for file in files if file.table == "images" and file.raw]
        )
    unread = {reject.image_id for reject in rejects}
    _replace_images(writer, factory.name, [job for image_id, job in images.items() if image_id not in unread])
    writer.swap([], files)
    keep_imported_sizes(writer, [file for file in files if file.table == "sizes"])
    sources = {job.source for job in images.values()}
    # A spare copy is no duplicate once it is the one that was read, and no longer damaged.
    read = {row.source for result in results for row in result.bins}

    def is_outdated(old: Reject) -> bool:
        if old.kind in ("bin", "line"):
            return old.bin_id in bins
        return old.source in {"image": sources, "duplicate": read, "copy": read}.get(old.kind, ())

    replace_rejects(writer, is_outdated, rejects)


def _replace_bins(
    writer: Writer, feature_set: str, jobs: dict[str, BinJob], rows: list[BinRow], failed: dict[Any, str]
) -> None:
    known = writer.store.read(
        "bins", covering(writer.manifest.select("bins"), (job.files.id.time for job in jobs.values()))
    )
    old = {row["bin_id"]: row for row in known.filter(among(known["bin_id"], jobs)).to_pylist()}
    updated, reread, changed = [], [], []
    for row in rows:
        before = old.get(row.bin_id, {})
        same = row.digest is not None and before.get("digest") == row.digest  # a repaired row has none either
        sets = {feature_set, *(before["feature_sets"] if same else ())} if row.status == "done" else ()
        updated.append(replace(row, feature_sets=tuple(sorted(sets))))
        if before.get("status") == "done":
            reread.append(row)
            changed += [] if same else [row.bin_id]
    drop_rois(writer, changed)
    moved = covering(writer.manifest.select("images", raw=True), (row.time for row in reread))
    writer.drop(moved, "bin_id", [row.bin_id for row in reread])
    # A bin that was once read whole keeps its rows until its replacement has been read whole too.
    failures = [
        bin_row(jobs[bin_id].files, "failed", reason)
        for bin_id, reason in failed.items()
        if old.get(bin_id, {}).get("status") not in ("done", "empty")
    ]
    writer.upsert_bins(records_to_table("bins", updated + failures))


def _replace_exports(
    writer: Writer, feature_set: str, jobs: dict[str, BinJob], rows: list[BinRow], new: list[File]
) -> None:
    """Raw pixels win over files that were exported from them."""
    times = [row.time for row in rows]
    singles = covering([*writer.manifest.select("images", raw=False), *derived_files(writer, raw=False)], times)
    if not singles:
        return
    ids = writer.store.read("images", new, ["image_id", "bin_id"])
    # Other sets' vectors stay if they were picked from these same raw pixels.
    changed = [row.bin_id for row in rows if row.digest != jobs[row.bin_id].digest]
    outdated = ids.filter(among(ids["bin_id"], changed))["image_id"].combine_chunks()
    before = writer.manifest.files
    writer.drop(singles, "image_id", outdated)
    writer.drop(
        covering(derived_files(writer, False, feature_set), times), "image_id", ids["image_id"].combine_chunks()
    )
    if writer.manifest.files != before:
        writer.unsettle_images()


def _replace_images(writer: Writer, feature_set: str, jobs: list[ImageJob]) -> None:
    drop_files(writer, [job.image_id for job in jobs if job.changed])
    again = [job.image_id for job in jobs if job.has_vector and not job.changed]
    writer.drop(derived_files(writer, False, feature_set), "image_id", again)
