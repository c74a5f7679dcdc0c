"""The extract stage: list the sources, embed what the store lacks, commit as it goes."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import pyarrow.compute as pc

from planktonray.cluster.pool import ActorPool, Crashed
from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Resources, choose_slot
from planktonray.errors import InputError
from planktonray.pipeline.extractor import Extractor
from planktonray.pipeline.feature_sets import Recipe, find_recipe
from planktonray.pipeline.labels import refresh_labels
from planktonray.pipeline.plan_bins import plan_bins
from planktonray.pipeline.plan_images import pending_jobs, plan_images
from planktonray.pipeline.progress import log, progress
from planktonray.pipeline.reading import reject_for
from planktonray.pipeline.rejects import read_rejects, replace_rejects
from planktonray.pipeline.shards import Job, Receipt, Sharder
from planktonray.pipeline.supersede import take_in
from planktonray.pipeline.survey import Selection, Source, exists, survey, update_catalogue
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Reject
from planktonray.sources.listing import SKIP_FOLDERS, FoundBin
from planktonray.store.database import Database, connect
from planktonray.store.writer import Writer, digest_of

_IMAGES_WORTH_AN_ACTOR = 50


@dataclass(frozen=True)
class Request:
    sources: tuple[Source, ...] = ()
    weights: str | None = None
    selection: Selection = field(default_factory=Selection)
    skip_folders: tuple[str, ...] | None = None  # None: those of the last run that named any
    resources: Resources = field(default_factory=Resources)


@dataclass
class Extraction:
    """What one call did."""

    images: int = 0  # that got a vector
    bins: int = 0  # that were read
    actors: int = 0
    failed: list[Reject] = field(default_factory=list)  # in the given sources, now or earlier
    seconds: Counter[str] = field(default_factory=Counter)  # the actors' stages, summed over actors


def take_stock(writer: Writer, db: Database, request: Request) -> list[FoundBin]:
    """Record the sources, their image files and their labels. Returns their bins."""
    bins: list[FoundBin] = []
    if request.skip_folders is not None:
        writer.update(options=writer.manifest.options | {"skip_folders": list(request.skip_folders)})
    skipped = writer.manifest.options.get("skip_folders", SKIP_FOLDERS)
    for source in request.sources:
        roles = {*writer.manifest.sources.get(source.location, ())}
        roles |= {role for role, given in (("archive", source.archive), ("labels", source.labelled)) if given}
        source = Source(source.location, "archive" in roles, "labels" in roles)
        found = survey(db, source, skipped)
        if not (
            found.bins or found.files or found.rejects or source.labelled or source.location in writer.manifest.sources
        ):
            raise InputError(f"{source.location} holds no IFCB bins (.hdr, .adc and .roi) and no images.")
        writer.update(sources=writer.manifest.sources | {source.location: sorted(roles)})
        rejects = found.rejects + update_catalogue(writer, db, source, found)
        _forget_vanished(writer, db, source.location, found.bins, rejects)
        bins += found.bins
    refresh_labels(writer, db)
    return [item for item in bins if request.selection.takes(item.files.id.time, item.files.id.instrument)]


def _forget_vanished(writer: Writer, db: Database, origin: str, bins: list[FoundBin], new: list[Reject]) -> None:
    """A bad file that the user has removed is no failure any more."""
    own = [reject for reject in read_rejects(writer) if reject.origin == origin]
    listed = {item.files.id.text for item in bins}
    unread = [reject.source for reject in own if reject.kind == "image"]
    present = {
        row["source"]
        for row in db.rows("SELECT source FROM listed WHERE source IN (SELECT unnest($s::VARCHAR[]))", s=unread)
    }
    vanished = {reject for reject in own if reject.kind == "bin" and reject.bin_id not in listed}
    if vanished:
        failed = {
            row["bin_id"]
            for row in writer.read("bins").select(["bin_id", "status"]).to_pylist()
            if row["status"] == "failed"
        }
        writer.drop(writer.manifest.select("bins"), "bin_id", failed & {reject.bin_id for reject in vanished})
    outdated = vanished | {
        r for r in own if r.kind in ("folder", "name") or (r.kind == "image" and r.source not in present)
    }
    replace_rejects(writer, outdated.__contains__, new)


def extract(writer: Writer, cluster: Cluster, feature_set: str, request: Request) -> Extraction:
    """Also gives a vector to every labelled image that lacks one, whatever its source."""
    result, recipe = Extraction(), find_recipe(writer.manifest, feature_set, request.weights)
    origins = [source.location for source in request.sources]
    with connect(writer.store) as db, closing(_Run(writer, cluster, recipe, request, result)) as run:
        bins = take_stock(writer, db, request)
        # Bins go first, so that files exported from them need no work.
        plan = plan_bins(writer, bins, read_rejects(writer), feature_set)
        replace_rejects(writer, lambda old: old.kind == "duplicate" and old.origin in origins, plan.duplicates)
        take_in(writer, recipe, [plan.settled])
        run.embed(iter(plan.jobs), sum(job.images for job in plan.jobs), len(plan.jobs))
        _extract_images(run, db, origins)
    _forget_left_sources(writer, origins)
    writer.commit()
    taken = {item.files.id.text for item in bins}
    result.failed = [
        reject
        for reject in read_rejects(writer)
        if reject.failed and (reject.bin_id in taken if reject.kind == "bin" else reject.origin in origins)
    ]
    return result


def _forget_left_sources(writer: Writer, given: list[str]) -> None:
    """A source that is gone, and whose files have all been found elsewhere, has moved."""
    manifest = writer.manifest
    gone = [place for place in manifest.sources if given and place not in given and not exists(place)]
    if gone:
        bins = writer.store.read("bins", manifest.select("bins"), ["source"])["source"]
        left = [
            p for p in gone if not manifest.select("files", p) and not pc.any(pc.starts_with(bins, p + "/")).as_py()
        ]
        writer.update(sources={place: roles for place, roles in manifest.sources.items() if place not in left})
        replace_rejects(writer, lambda reject: reject.origin in left, [])


def _extract_images(run: "_Run", db: Database, origins: list[str]) -> None:
    writer, selection = run.writer, run.request.selection
    inputs = sorted(file.path for file in writer.manifest.files if file.table in ("files", "labels"))
    stage, state = f"images {run.recipe.name}", digest_of(inputs)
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
        self.pool: ActorPool | None = None

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def embed(self, jobs: Iterator[Job], images: int, count: int) -> None:
        if not count:
            return
        writer, result = self.writer, self.result
        most = max(1, min(count, self.request.resources.actors or images // _IMAGES_WORTH_AN_ACTOR))
        if self.pool is None or (self.pool.slot.threads > 1 and most > self.pool.most):  # it was sized for less
            self.close()
            check_visible(self.cluster, writer.store, [source.location for source in self.request.sources])
            resources = self.request.resources
            slot = choose_slot(self.cluster.nodes(), resources, most)
            self.pool = ActorPool(self.cluster, partial(Extractor, writer.store, self.recipe), slot, resources, most)
        pool, sharder = self.pool, Sharder(jobs, images)
        pool.most = max(pool.most, most)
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

    def _commit(self, receipts: list[Receipt]) -> None:
        taken, receipts[:] = receipts[:], []
        if taken:
            take_in(self.writer, self.recipe, taken)
            self.writer.commit()
