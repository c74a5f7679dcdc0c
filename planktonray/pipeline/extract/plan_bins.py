"""Which raw bins need reading."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from planktonray.pipeline.extract.bin_rows import bin_row
from planktonray.pipeline.extract.shards import BinJob, Shard, ShardResult, StoredBin, reject_for
from planktonray.pipeline.rejects import read_rejects
from planktonray.records import Reject
from planktonray.sources.ifcb.bins import BinFiles
from planktonray.sources.listing import FoundBin
from planktonray.store.writer import Writer, among

_COLUMNS = ["bin_id", *(field.name for field in fields(StoredBin))]
Damaged = Collection[tuple[str, str | None]]  # the source and stamp of copies that were passed over


@dataclass(frozen=True)
class BinPlan:
    jobs: list[BinJob]  # newest first
    settled: ShardResult  # of the bins that the listing alone decides
    duplicates: list[Reject]


def plan_bins(writer: Writer, found: list[FoundBin], feature_set: str, accept_shorter: bool = False) -> BinPlan:
    rejects = read_rejects(writer)
    failures = {reject.bin_id: reject for reject in rejects if reject.kind == "bin"}
    damaged = {(reject.source, reject.stamp) for reject in rejects if reject.kind == "copy"}
    known = writer.store.read("bins", writer.manifest.select("bins") if found else [], _COLUMNS)
    in_question = _not_plainly_done(found, known, feature_set) | failures.keys()
    copies: dict[str, dict[str, FoundBin]] = defaultdict(dict)
    for item in found:
        if item.files.id.text in in_question:
            copies[item.files.id.text][item.files.roi] = item  # sources may overlap
    ledger = {row.pop("bin_id"): StoredBin(**row) for row in known.filter(among(known["bin_id"], copies)).to_pylist()}
    jobs, decided, rows, failed, duplicates = [], [], [], [], []
    for bin_id, places in copies.items():
        stored, failure = ledger.get(bin_id), failures.get(bin_id)
        first, *others = _by_preference(places.values(), stored, damaged)
        spares = [item for item in others if not (item.skip_folder or item.missing)]
        duplicates += [_duplicate(item, first) for item in others if (item.files.roi, item.files.stamp) not in damaged]
        has_vectors = bool(stored and feature_set in stored.feature_sets)
        job = BinJob((first, *spares, *_stored_copy(first, places, stored)), stored, has_vectors, accept_shorter)
        if first.skip_folder:
            why = f"it is in a folder named {first.skip_folder}"
            if failure or not stored or (stored.reason, stored.source) != (why, first.files.roi):
                decided.append(job)
                rows.append(replace(bin_row(first.files, "skipped", why), stamp=None))
        elif failure and (failure.stamp, failure.source) == (job.stamp, first.files.roi) and not accept_shorter:
            continue
        elif first.missing:
            decided.append(job)
            failed.append(reject_for(job, f"it has no .{' or .'.join(first.missing)} file", lasting=True))
        elif failure or not _is_stored(job, damaged):
            jobs.append(job)
    jobs.sort(key=lambda job: (job.files.id.time, job.files.id.text), reverse=True)
    return BinPlan(jobs, ShardResult(Shard(tuple(decided)), bins=rows, rejects=failed), duplicates)


def _by_preference(places: Iterable[FoundBin], stored: StoredBin | None, damaged: Damaged) -> list[FoundBin]:
    def rank(item: FoundBin) -> tuple[Any, ...]:
        is_damaged, is_new = (
            (item.files.roi, item.files.stamp) in damaged,
            not stored or item.files.roi != stored.source,
        )
        return bool(item.skip_folder), len(item.missing), is_damaged, -item.roi_bytes, is_new, item.files.roi

    return sorted(places, key=rank)


def _stored_copy(first: FoundBin, places: Collection[str], stored: StoredBin | None) -> list[FoundBin]:
    """As the last resort, where it lies in a source that this job has not listed."""
    if not stored or stored.source in places or stored.status not in ("done", "empty"):
        return []
    files = BinFiles(first.files.id, stored.hdr_source, stored.adc_source, stored.source, stored.stamp or "")
    return [FoundBin(files, first.origin)]


def _is_stored(job: BinJob, damaged: Damaged) -> bool:
    stored, copy = job.stored, (job.files.roi, job.files.stamp)
    if not stored or stored.status == "failed" or (stored.status == "done" and not job.has_vectors):
        return False
    return copy == (stored.source, stored.stamp) or (copy in damaged and stored.stamp is not None)


def _duplicate(item: FoundBin, read: FoundBin) -> Reject:
    reason = f"the same bin is read from {read.files.roi}"
    return Reject(item.files.roi, "duplicate", reason, False, item.files.id.text, origin=item.origin)


def _not_plainly_done(found: list[FoundBin], known: pa.Table, feature_set: str) -> set[str]:
    """Nearly all of a large archive is done and unchanged. Arrow sets that part aside."""
    sets = known["feature_sets"].combine_chunks()
    done = known.take(pc.list_parent_indices(sets).filter(pc.equal(sets.flatten(), feature_set)))
    listed = pa.chunked_array(
        [["" if item.skip_folder else f"{item.files.roi} {item.files.stamp}" for item in found]], pa.string()
    )
    unchanged = among(listed, pc.binary_join_element_wise(done["source"], done["stamp"], " "))
    return {item.files.id.text for item, same in zip(found, unchanged.to_numpy(), strict=True) if not same}
