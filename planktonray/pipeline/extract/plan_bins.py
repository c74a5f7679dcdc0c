"""Which raw bins need reading."""

from collections import defaultdict
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from planktonray.pipeline.extract.bin_rows import bin_row
from planktonray.pipeline.extract.shards import BinJob, Shard, ShardResult, reject_for
from planktonray.records import Reject
from planktonray.sources.listing import FoundBin
from planktonray.store.writer import Writer, among

_COLUMNS = ["bin_id", "status", "reason", "source", "stamp", "digest", "feature_sets"]


@dataclass(frozen=True)
class BinPlan:
    jobs: list[BinJob]  # newest first
    settled: ShardResult  # of the bins that the listing alone decides
    duplicates: list[Reject]


def plan_bins(writer: Writer, found: list[FoundBin], rejects: list[Reject], feature_set: str) -> BinPlan:
    failures = {reject.bin_id: reject for reject in rejects if reject.kind == "bin"}
    known = writer.store.read("bins", writer.manifest.select("bins") if found else [], _COLUMNS)
    doubtful = _not_plainly_done(found, known, feature_set) | failures.keys()
    copies = defaultdict(list)
    for item in found:
        if item.files.id.text in doubtful:
            copies[item.files.id.text].append(item)
    ids, *columns = (column.to_pylist() for column in known.filter(among(known["bin_id"], copies)).columns)
    ledger = dict(zip(ids, zip(*columns, strict=True), strict=True))
    jobs, decided, rows, failed, duplicates = [], [], [], [], []
    for bin_id, places in copies.items():
        status, reason, source, stamp, digest, sets = ledger.get(bin_id) or (None,) * 5 + ([],)
        if len(places) > 1:
            places = list({place.files.roi: place for place in places}.values())  # sources may overlap
            places.sort(
                key=lambda p: (
                    bool(p.skip_folder),
                    len(p.missing),
                    -p.roi_bytes,
                    p.files.roi != source,
                    p.files.roi,
                )
            )
            duplicates += [
                Reject(
                    other.files.roi,
                    "duplicate",
                    f"the same bin is read from {places[0].files.roi}",
                    False,
                    bin_id,
                    origin=other.origin,
                )
                for other in places[1:]
            ]
        item, failure = places[0], failures.get(bin_id)
        files = item.files
        if item.skip_folder:
            why = f"it is in a folder named {item.skip_folder}"
            if (reason, source) != (why, files.roi) or failure:
                decided.append(BinJob(files, item.origin, digest, False))
                rows.append(replace(bin_row(files, "skipped", why), stamp=None))
        elif failure and (failure.stamp, failure.source) == (files.stamp, files.roi):
            continue
        elif item.missing:
            decided.append(BinJob(files, item.origin, digest, False))
            failed.append(reject_for(decided[-1], f"it has no .{' or .'.join(item.missing)} file", lasting=True))
        elif failure or (stamp, source) != (files.stamp, files.roi) or (status == "done" and feature_set not in sets):
            jobs.append(BinJob(files, item.origin, digest, feature_set in sets))
    jobs.sort(key=lambda job: (job.files.id.time, job.files.id.text), reverse=True)
    return BinPlan(jobs, ShardResult(Shard(tuple(decided)), bins=rows, rejects=failed), duplicates)


def _not_plainly_done(found: list[FoundBin], known: pa.Table, feature_set: str) -> set[str]:
    """Nearly all of a large archive is done and unchanged. Arrow sets that part aside."""
    sets = known["feature_sets"].combine_chunks()
    done = known.take(pc.list_parent_indices(sets).filter(pc.equal(sets.flatten(), feature_set)))
    listed = pa.chunked_array(
        [["" if item.skip_folder else f"{item.files.roi} {item.files.stamp}" for item in found]], pa.string()
    )
    unchanged = among(listed, pc.binary_join_element_wise(done["source"], done["stamp"], " "))
    return {item.files.id.text for item, same in zip(found, unchanged.to_numpy(), strict=True) if not same}
