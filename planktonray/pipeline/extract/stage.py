"""The extract stage: list the sources, embed what the store lacks, commit as it goes."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from planktonray.cluster.pool import ActorPool, Crashed, InProcess
from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Resources, choose_slot, count_slots
from planktonray.features.recipes import members, recipe_of
from planktonray.log import log
from planktonray.pipeline.extract.codebooks import add_codebook, lacks_codebook
from planktonray.pipeline.extract.commit import commit_shards
from planktonray.pipeline.extract.plan_bins import plan_bins
from planktonray.pipeline.extract.plan_images import image_jobs, plan_images
from planktonray.pipeline.extract.shards import Job, ShardCutter, ShardResult, reject_for
from planktonray.pipeline.extract.sizes import measure_the_rest
from planktonray.pipeline.extract.worker import Extractor
from planktonray.pipeline.feature_sets import EncoderFactory, encoder_factory
from planktonray.pipeline.inventory.absences import forget_moved_sources, holdings_of_the_gone
from planktonray.pipeline.inventory.sync import sync_sources
from planktonray.pipeline.labels.resolve import labelled_bins
from planktonray.pipeline.progress import progress
from planktonray.pipeline.rejects import read_rejects, replace_rejects
from planktonray.pipeline.request import Request, connections
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Reject
from planktonray.sources.listing import FoundBin
from planktonray.sources.web.client import is_web
from planktonray.store import settled
from planktonray.store.merging import Merger
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import connect
from planktonray.store.sql.units import units_advice
from planktonray.store.writer import Writer

_IMAGES_WORTH_AN_ACTOR = 50


@dataclass(frozen=True)
class Extraction:
    """What one call did."""

    images: int = 0  # that got a vector, counted once for each of several fused sets
    bins: int = 0  # that were read
    actors: int = 0
    failed: list[Reject] = field(default_factory=list)  # in the given sources, now or earlier
    seconds: Counter[str] = field(default_factory=Counter)  # the actors' stages, summed over actors

    def __add__(self, other: Extraction) -> Extraction:
        images, bins, actors = self.images + other.images, self.bins + other.bins, max(self.actors, other.actors)
        return Extraction(images, bins, actors, self.failed + other.failed, self.seconds + other.seconds)


def extract(writer: Writer, cluster: Cluster, feature_set: str, request: Request) -> Extraction:
    """Also gives a vector to every labelled image that lacks one, whatever its source."""
    done, before = Extraction(), holdings_of_the_gone(writer, request.origins)
    if request.biovolume is not None:
        writer.keep_option("biovolume", request.biovolume)
    bins = sync_sources(writer, request)
    with closing(Merger(writer)) as merger:
        for name in members(feature_set):
            if lacks_codebook(writer.manifest, name):
                add_codebook(writer, cluster, name, request)
            factory = encoder_factory(writer.store, writer.manifest, name, request.weights)
            with closing(_Extractors(writer, cluster, factory, request, merger)) as extractors:
                done += _extract_bins(extractors, bins)  # first, so that files exported from them need no work
                done += _extract_images(extractors)
        if done.images:  # before the later stages, which follow the vector files
            merger.finish()
    if request.sources and writer.manifest.options.get("biovolume"):
        measure_the_rest(writer, cluster, request.selection)
        if advice := units_advice(writer.manifest):
            log.warning(advice)
    forget_moved_sources(writer, before)
    writer.commit()
    taken = {item.files.id.text for item in bins}
    failed = [
        reject
        for reject in read_rejects(writer)
        if reject.failed and (reject.bin_id in taken if reject.kind == "bin" else reject.origin in request.origins)
    ]
    return replace(done, failed=failed)


def _extract_bins(extractors: _Extractors, bins: list[FoundBin]) -> Extraction:
    writer, origins = extractors.writer, extractors.request.origins
    plan = plan_bins(writer, bins, extractors.factory.name, extractors.request.confirm_removal)
    replace_rejects(writer, lambda old: old.kind == "duplicate" and old.origin in origins, plan.duplicates)
    commit_shards(writer, extractors.factory, [plan.settled])
    return extractors.embed(iter(plan.jobs), sum(job.images for job in plan.jobs), len(plan.jobs))


def _extract_images(extractors: _Extractors) -> Extraction:
    writer, request, name = extractors.writer, extractors.request, extractors.factory.name
    inputs = sorted(file.path for file in writer.manifest.only("files", "labels").files)
    state = digest_of(inputs, labelled_bins(writer.store, writer.manifest))
    digests = state, digest_of(state, sorted(request.origins), request.selection)
    # With no source only labelled images are wanted, and any earlier request has covered those.
    if not inputs or settled.is_settled(
        writer.manifest, settled.images(name), *(digests if request.sources else [state])
    ):
        return Extraction()
    with connect(writer.store) as db:
        pending = plan_images(db, writer.manifest, name, request.origins, request.selection)
        done = extractors.embed(image_jobs(pending), pending.count(), pending.count())
    if not any(reject.kind == "image" and not reject.stamp for reject in read_rejects(writer)):
        writer.settle(settled.images(name), *digests)
    return done


@dataclass
class _Extractors:
    """The actors of one feature set. They start with the first pending image, and serve bins and files alike."""

    writer: Writer
    cluster: Cluster
    factory: EncoderFactory
    request: Request
    merger: Merger
    pool: ActorPool | InProcess | None = None

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def embed(self, jobs: Iterator[Job], images: int, count: int) -> Extraction:
        done = Extraction()
        if not count:
            return done
        pool, cutter, name = self._pool_for(images, count), ShardCutter(jobs, images), self.factory.name
        results: list[ShardResult] = []
        started = time.monotonic()
        try:
            with progress(f"Extracting {name}", images) as advance:
                for outcome in pool.map(lambda: cutter.take(max(1, len(pool.actors))), advance):
                    if result := _result_of(outcome):
                        results.append(result)
                        cutter.observe(result)
                        done += Extraction(
                            result.vectors, len(result.bins), len(pool.actors), [], Counter(result.seconds)
                        )
                    if self.writer.is_due:
                        self.merger.step()
                        self._commit(results)
        finally:  # finished shards survive Ctrl-C and errors
            self._commit(results)
        seconds = time.monotonic() - started
        log.info(
            f"Extracted {done.images:,} images with {name} in {seconds:.0f} s ({done.images / seconds:,.0f} images/s)."
        )
        return done

    def _pool_for(self, images: int, count: int) -> ActorPool | InProcess:
        measures = bool(self.writer.manifest.options.get("biovolume"))
        resources, worker = self.request.resources, partial(Extractor, self.writer.store, self.factory, measures)
        allowed = connections(self.writer.manifest)
        is_small = images < recipe_of(self.factory.name).images_worth_ray
        if is_small and self.cluster.is_own and resources == Resources():
            self.pool = self.pool or InProcess(partial(worker, allowed))
            return self.pool
        most = max(1, min(count, resources.actors or images // _IMAGES_WORTH_AN_ACTOR))
        on_the_web = any(map(is_web, self.request.origins or self.writer.manifest.sources))
        most = min(most, allowed) if on_the_web else most  # each gets its share of the connections
        if (
            isinstance(self.pool, ActorPool)
            and not on_the_web
            and (self.pool.slot.threads == 1 or most <= self.pool.most)
        ):
            self.pool.most = max(self.pool.most, most)
        else:  # there is none, or it was sized for less
            self.close()
            slot = choose_slot(self.cluster.nodes(), resources, most)
            check_visible(self.cluster, self.writer.store, self.request.origins)
            if on_the_web:
                most = min(most, max(1, count_slots(self.cluster.nodes(), slot)))
            self.pool = ActorPool(self.cluster, partial(worker, max(1, allowed // most)), slot, resources, most)
        return self.pool

    def _commit(self, results: list[ShardResult]) -> None:
        taken, results[:] = results[:], []
        if taken:
            commit_shards(self.writer, self.factory, taken)
            self.writer.commit()


def _result_of(outcome: ShardResult | Crashed | None) -> ShardResult | None:
    if not isinstance(outcome, Crashed):
        return outcome
    reason = f"it crashed every worker that read it ({outcome.reason})"
    return ShardResult(outcome.work, rejects=[reject_for(outcome.work.jobs[0], reason, lasting=False)])
