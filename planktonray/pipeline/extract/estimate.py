"""A dry run: what extraction would cost. Nothing is written to the store."""

import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from planktonray.cluster.gpus import device_for
from planktonray.cluster.pool import ActorPool, Crashed
from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Slot, choose_slot, count_slots
from planktonray.errors import ClusterError, UnreadableError
from planktonray.features.recipes import members
from planktonray.pipeline.extract.codebooks import lacks_codebook, learn_codebook
from planktonray.pipeline.extract.plan_bins import plan_bins
from planktonray.pipeline.extract.plan_images import image_jobs, plan_images
from planktonray.pipeline.extract.reading import read_batches
from planktonray.pipeline.extract.shards import Shard
from planktonray.pipeline.feature_sets import EncoderFactory, encoder_factory
from planktonray.pipeline.inventory.sync import sync_sources
from planktonray.pipeline.request import Request
from planktonray.records import Pixels, serial_map
from planktonray.store.sql.database import connect
from planktonray.store.storage import Store
from planktonray.store.writer import writer_for_dry_run

_ROW_BYTES = 30  # of an image's ids, facts and score, compressed
_TRIAL_SECONDS = 2
_SAMPLED_BINS, _SAMPLED_IMAGES = 12, 512


@dataclass(frozen=True)
class Estimate:
    feature_set: str
    bins: int
    images: int
    bytes: int = 0
    actors: int = 0
    images_per_second: float | None = None
    hours: float = 0


class _Trial:
    done = 0

    def __init__(self, factory: EncoderFactory, slot: Slot) -> None:
        from planktonray.features.device import prepare_process

        prepare_process(slot.threads)
        self.encoder, self.copies = factory.build(device_for(slot.gpus)), 32 if slot.gpus else 1

    def run(self, shard: Shard) -> tuple[float, int, float]:
        """Images a second, values a vector, and the true count of the shard's images over its estimate."""
        images: list[Pixels] = []
        found = 0
        for every, _ in read_batches(_anew(shard), 1 if shard.is_raw else _SAMPLED_IMAGES):
            found += len(every)
            step = -(-len(every) * len(shard.jobs) // _SAMPLED_IMAGES) if shard.is_raw else 1
            images += [image.copy() for image in every[:: step or 1]]  # a copy lets go of its bin
        if not images:
            raise UnreadableError("None of the sampled images can be read, so there is no estimate.")
        self.encoder.encode(images[:4])
        started = time.perf_counter()
        width = self.encoder.encode(images[:8]).shape[1]
        affordable = max(1, int(_TRIAL_SECONDS * len(images[:8]) / (time.perf_counter() - started)))
        images = images[:: -(-len(images) // affordable)] * self.copies
        started = time.perf_counter()
        self.encoder.encode(images)
        return (
            len(images) / (time.perf_counter() - started),
            width,
            found / sum(job.images for job in shard.jobs) if shard.is_raw else 1,
        )


def _anew(shard: Shard) -> Shard:
    """A bin that was only moved would give no pixels to time."""
    return Shard(tuple(replace(job, has_vectors=False) for job in shard.jobs)) if shard.is_raw else shard


def estimate(store: Store, cluster: Cluster, feature_set: str, request: Request) -> Estimate:
    """Fused sets are extracted one after the other, so their costs add up."""
    parts = [_estimate_one(store, cluster, name, request) for name in members(feature_set)]
    most, hours = max(parts, key=lambda part: part.images), sum(part.hours for part in parts)
    rate = most.images / hours / 3600 if hours else None
    size = sum(part.bytes for part in parts)
    return replace(most, feature_set=feature_set, bytes=size, images_per_second=rate, hours=hours)


def _estimate_one(store: Store, cluster: Cluster, feature_set: str, request: Request) -> Estimate:
    manifest = store.manifest_or_empty()
    factory = encoder_factory(store, manifest, feature_set, request.weights)
    with writer_for_dry_run(store) as writer:
        with connect(writer.store) as db:
            bins = plan_bins(writer, sync_sources(writer, request), feature_set).jobs
            pending = plan_images(db, writer.manifest, feature_set, request.origins, request.selection)
            files = pending.count()
            samples: list[tuple[int, list[Any]]] = [
                (sum(job.images for job in bins), bins[:: -(-len(bins) // _SAMPLED_BINS) or 1]),
                (files, list(islice(image_jobs(pending), 0, None, -(-files // _SAMPLED_IMAGES) or 1))),
            ]
        if lacks_codebook(manifest, feature_set):
            factory = replace(factory, model=learn_codebook(writer.store, writer.manifest, serial_map, feature_set)[0])
    if not bins and not files:
        return Estimate(feature_set, 0, 0)
    slot = choose_slot(cluster.nodes(), request.resources, 10**6)
    actors = request.resources.actors or max(1, count_slots(cluster.nodes(), slot))
    images = seconds = 0.0
    with closing(ActorPool(cluster, partial(_Trial, factory), slot, request.resources, most=1)) as pool:
        for count, jobs in (sample for sample in samples if sample[1]):
            shards = iter([Shard(tuple(jobs))])
            result = next(filter(None, pool.map(partial(next, shards, None), lambda done: None)))
            if isinstance(result, Crashed):
                raise ClusterError(f"The trial crashed its worker: {result.reason}")
            rate, width, correction = result
            images, seconds = images + count * correction, seconds + count * correction / rate / actors
    size = round(images * ((1 if factory.is_rounded else 2) * width + _ROW_BYTES))
    return Estimate(feature_set, len(bins), round(images), size, actors, images / seconds, seconds / 3600)
