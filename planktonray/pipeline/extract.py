"""The extract stage: list the sources, embed what the store lacks, commit as it goes."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from planktonray.cluster.pool import ActorPool, Crashed, InProcess
from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Resources, choose_slot
from planktonray.features.spec import members
from planktonray.pipeline.codebooks import add_codebook, lacks_codebook
from planktonray.pipeline.extractor import Extractor
from planktonray.pipeline.feature_sets import Recipe, find_recipe
from planktonray.pipeline.labels import labelled_bins
from planktonray.pipeline.plan_bins import plan_bins
from planktonray.pipeline.plan_images import pending_jobs, plan_images
from planktonray.pipeline.progress import log, progress
from planktonray.pipeline.reading import reject_for
from planktonray.pipeline.rejects import read_rejects, replace_rejects
from planktonray.pipeline.shards import Job, Receipt, Sharder
from planktonray.pipeline.stock import Request, forget_moved_sources, take_stock
from planktonray.pipeline.supersede import take_in
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Reject
from planktonray.store.database import Database, connect
from planktonray.store.writer import Writer, digest_of

_IMAGES_WORTH_AN_ACTOR = 50
_IMAGES_WORTH_RAY = {"paper": 200, "sparse": 1000}  # by recipe
_USUALLY_WORTH_RAY = 6000


@dataclass
class Extraction:
    """What one call did."""

    images: int = 0  # that got a vector, counted once for each of several fused sets
    bins: int = 0  # that were read
    actors: int = 0
    failed: list[Reject] = field(default_factory=list)  # in the given sources, now or earlier
    seconds: Counter[str] = field(default_factory=Counter)  # the actors' stages, summed over actors


def extract(writer: Writer, cluster: Cluster, feature_set: str, request: Request) -> Extraction:
    """Also gives a vector to every labelled image that lacks one, whatever its source."""
    result = Extraction()
    origins, before = [source.location for source in request.sources], writer.manifest
    with connect(writer.store) as db:
        bins = take_stock(writer, db, request)
        for name in members(feature_set):
            if lacks_codebook(writer.manifest, name):
                add_codebook(writer, cluster, name, request)
            recipe = find_recipe(writer.store, writer.manifest, name, request.weights)
            with closing(_Run(writer, cluster, recipe, request, result)) as run:
                # Bins go first, so that files exported from them need no work.
                plan = plan_bins(writer, bins, read_rejects(writer), name)
                replace_rejects(writer, lambda old: old.kind == "duplicate" and old.origin in origins, plan.duplicates)
                take_in(writer, recipe, [plan.settled])
                run.embed(iter(plan.jobs), sum(job.images for job in plan.jobs), len(plan.jobs))
                _extract_images(run, db, origins)
    forget_moved_sources(writer, before, origins)
    writer.commit()
    taken = {item.files.id.text for item in bins}
    result.failed = [
        reject
        for reject in read_rejects(writer)
        if reject.failed and (reject.bin_id in taken if reject.kind == "bin" else reject.origin in origins)
    ]
    return result


def _extract_images(run: "_Run", db: Database, origins: list[str]) -> None:
    writer, selection = run.writer, run.request.selection
    inputs = sorted(file.path for file in writer.manifest.files if file.table in ("files", "labels"))
    stage, state = f"images {run.recipe.name}", digest_of(inputs, labelled_bins(writer.store, writer.manifest))
    asked = digest_of(state, sorted(origins), selection)
    settled = writer.manifest.settled.get(stage, "")
    if not inputs or settled == f"{state} {asked}" or (not origins and settled.startswith(state)):
        return
    count = plan_images(db, writer.manifest, run.recipe.name, origins, selection)
    run.embed(pending_jobs(db), count, count)
    if not any(reject.kind == "image" and not reject.stamp for reject in read_rejects(writer)):
        writer.settle(stage, f"{state} {asked}")


class _Run:
    """The actors of one feature set. They start with the first pending image, and serve bins and files alike."""

    def __init__(self, writer: Writer, cluster: Cluster, recipe: Recipe, request: Request, result: Extraction) -> None:
        self.writer, self.cluster, self.recipe, self.request, self.result = (
            writer,
            cluster,
            recipe,
            request,
            result,
        )
        self.pool: ActorPool | InProcess | None = None

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def embed(self, jobs: Iterator[Job], images: int, count: int) -> None:
        if not count:
            return
        writer, result = self.writer, self.result
        pool, sharder = self._pool_for(images, count), Sharder(jobs, images)
        receipts: list[Receipt] = []
        started = time.monotonic()
        before = result.images
        try:
            with progress(f"Extracting {self.recipe.name}", images) as advance:
                for receipt in pool.map(lambda: sharder.take(max(1, len(pool.actors))), advance):
                    if isinstance(receipt, Crashed):
                        reason = f"it crashed every worker that read it ({receipt.reason})"
                        receipt = Receipt(
                            receipt.work, rejects=[reject_for(receipt.work.jobs[0], reason, lasting=False)]
                        )
                    if receipt:
                        receipts.append(receipt)
                        sharder.observe(receipt)
                        result.images, result.bins = (
                            result.images + receipt.vectors,
                            result.bins + len(receipt.bins),
                        )
                        result.actors = max(result.actors, len(pool.actors))
                        result.seconds.update(receipt.seconds)
                    if receipts and writer.is_due:
                        self._commit(receipts)
        finally:  # finished shards survive Ctrl-C and errors
            self._commit(receipts)
        done, seconds = result.images - before, time.monotonic() - started
        log.info(
            f"Extracted {done:,} images with {self.recipe.name} in {seconds:.0f} s ({done / seconds:,.0f} images/s)."
        )

    def _pool_for(self, images: int, count: int) -> ActorPool | InProcess:
        resources, factory = self.request.resources, partial(Extractor, self.writer.store, self.recipe)
        worth_ray = _IMAGES_WORTH_RAY.get(self.recipe.name.partition(":")[0], _USUALLY_WORTH_RAY)
        if self.cluster.is_asleep and resources == Resources() and images < worth_ray:
            self.pool = self.pool or InProcess(factory)
            return self.pool
        most = max(1, min(count, resources.actors or images // _IMAGES_WORTH_AN_ACTOR))
        if isinstance(self.pool, ActorPool) and (self.pool.slot.threads == 1 or most <= self.pool.most):
            self.pool.most = max(self.pool.most, most)
        else:  # there is none, or it was sized for less
            self.close()
            slot = choose_slot(self.cluster.nodes(), resources, most)
            check_visible(self.cluster, self.writer.store, [source.location for source in self.request.sources])
            self.pool = ActorPool(self.cluster, factory, slot, resources, most)
        return self.pool

    def _commit(self, receipts: list[Receipt]) -> None:
        taken, receipts[:] = receipts[:], []
        if taken:
            take_in(self.writer, self.recipe, taken)
            self.writer.commit()
