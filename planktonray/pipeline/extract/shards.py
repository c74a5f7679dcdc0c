"""The pieces of work that an extractor takes, and what it hands back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from planktonray.pipeline.extract.bin_rows import BinRow
from planktonray.pipeline.pixels import ImageRef
from planktonray.records import Reject
from planktonray.sources.ifcb.bins import BinFiles
from planktonray.sources.listing import FoundBin
from planktonray.store.manifest import File


@dataclass(frozen=True, slots=True)
class StoredBin:
    """The copy of a bin that the store holds."""

    status: str
    reason: str | None
    source: str
    hdr_source: str
    adc_source: str
    stamp: str | None
    digest: str | None
    images: int
    ml_header: float | None
    ml_adc: float | None
    fast_factor: float | None
    feature_sets: list[str]


@dataclass(frozen=True, slots=True)
class BinJob:
    copies: tuple[FoundBin, ...]  # the first whole one is taken
    stored: StoredBin | None
    has_vectors: bool  # in this feature set
    accept_shorter: bool = False  # the user has confirmed that what it lacks is gone

    @property
    def files(self) -> BinFiles:
        return self.copies[0].files

    @property
    def stamp(self) -> str:
        return " | ".join(copy.files.stamp for copy in self.copies)

    @property
    def digest(self) -> str | None:
        return self.stored.digest if self.stored else None

    @property
    def images(self) -> int:
        return self.files.estimated_images


@dataclass(frozen=True, slots=True)
class ImageJob(ImageRef):
    """With its row in the catalogue."""

    bin_id: str | None
    time: datetime | None
    year: int | None
    instrument: str | None
    origin: str | None
    digest: str | None
    archive: bool
    stored: bool  # the store has its row in `images`
    changed: bool  # and the pixels behind that row have been replaced
    has_vector: bool
    images = 1


Job = BinJob | ImageJob


@dataclass(frozen=True)
class Shard:
    jobs: tuple[Any, ...]  # all of one kind

    @property
    def is_raw(self) -> bool:
        return isinstance(self.jobs[0], BinJob)

    def halves(self) -> list[Any]:
        middle = len(self.jobs) // 2
        return [Shard(self.jobs[:middle]), Shard(self.jobs[middle:])] if middle else []


@dataclass(frozen=True)
class ShardResult:
    """Small: pixels and vectors go straight to the store."""

    shard: Shard
    files: Sequence[File] = ()
    bins: Sequence[BinRow] = ()  # those that were read whole
    rejects: Sequence[Reject] = ()
    vectors: int = 0
    fingerprint: str = ""
    dimension: int = 0
    seconds: Mapping[str, float] = field(default_factory=dict)


def reject_for(job: Job, reason: str, lasting: bool) -> Reject:
    """A lasting fault is not tried again until the file changes. Any other is tried on every run."""
    if isinstance(job, BinJob):
        stamp = job.stamp if lasting else None
        return Reject(job.files.roi, "bin", reason, bin_id=job.files.id.text, origin=job.copies[0].origin, stamp=stamp)
    stamp = job.digest if lasting else None
    return Reject(job.source, "image", reason, image_id=job.image_id, origin=job.origin, stamp=stamp)


class ShardCutter:
    """Cuts jobs into shards that last about `SECONDS`, and shrink near the end so that actors finish together."""

    SECONDS = 25
    FIRST, FEWEST, MOST_IMAGES, MOST_BYTES = 1024, 256, 2**17, 2**28  # a full shard's file needs no merging

    def __init__(self, jobs: Iterator[Job], images: int) -> None:
        self.jobs, self.left = jobs, images
        self.size = self.FIRST

    def observe(self, result: ShardResult) -> None:
        if result.vectors >= self.FEWEST // 2:
            in_time = (
                result.vectors
                * self.SECONDS
                / max(result.seconds["model"] + result.seconds.get("sizes", 0), result.seconds["read"])
            )
            self.size = int(max(self.FEWEST, min(in_time, self.MOST_IMAGES, self.MOST_BYTES / 2 / result.dimension)))

    def take(self, actors: int) -> Shard | None:
        smallest = self.FEWEST if self.left > 4 * self.FEWEST else 64
        wanted = min(self.size, max(smallest, self.left // (2 * actors)))
        jobs: list[Job] = []
        for job in self.jobs:
            jobs.append(job)
            wanted, self.left = wanted - job.images, self.left - job.images
            if wanted <= 0:
                break
        return Shard(tuple(jobs)) if jobs else None
