"""The pieces of work that an extractor takes, and what it hands back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from planktonray.records import Reject
from planktonray.sources.bins import BinFiles
from planktonray.store.manifest import File


@dataclass(frozen=True, slots=True)
class BinJob:
    files: BinFiles
    origin: str
    digest: str | None  # of the images that the store holds for it
    has_vectors: bool  # in this feature set

    @property
    def images(self) -> int:
        return self.files.estimated_images


@dataclass(frozen=True, slots=True)
class ImageJob:
    facts: dict[str, Any]  # its row in the catalogue
    raw: BinFiles | None  # the bin that holds it, whose pixels win over the file's
    stored: bool  # the store has its row in `images`
    changed: bool  # and the pixels behind that row have been replaced
    has_vector: bool
    images = 1


Job = BinJob | ImageJob


@dataclass(frozen=True)
class Shard:
    jobs: tuple[Any, ...]  # all of one kind

    def halves(self) -> list[Any]:
        middle = len(self.jobs) // 2
        return [Shard(self.jobs[:middle]), Shard(self.jobs[middle:])] if middle else []


@dataclass
class Receipt:
    """Small: pixels and vectors go straight to the store."""

    shard: Shard
    files: list[File] = field(default_factory=list)
    bins: list[dict[str, Any]] = field(default_factory=list)  # rows for the bins that were read whole
    rejects: list[Reject] = field(default_factory=list)
    vectors: int = 0
    fingerprint: str = ""
    dimension: int = 0
    seconds: dict[str, float] = field(default_factory=dict)


class Sharder:
    """Cuts jobs into shards that last about `SECONDS`, and shrink near the end so that actors finish together."""

    SECONDS = 25
    FIRST, FEWEST, MOST_IMAGES, MOST_BYTES = 1024, 256, 100_000, 2**28

    def __init__(self, jobs: Iterator[Job], images: int) -> None:
        self.jobs, self.left = jobs, images
        self.size = self.FIRST

    def observe(self, receipt: Receipt) -> None:
        if receipt.vectors >= self.FEWEST // 2:
            in_time = receipt.vectors * self.SECONDS / max(receipt.seconds["model"], receipt.seconds["read"])
            self.size = int(max(self.FEWEST, min(in_time, self.MOST_IMAGES, self.MOST_BYTES / 2 / receipt.dimension)))

    def take(self, actors: int) -> Shard | None:
        wanted = min(self.size, max(self.FEWEST if self.left > 4 * self.FEWEST else 64, self.left // (2 * actors)))
        jobs: list[Job] = []
        for job in self.jobs:
            jobs.append(job)
            wanted, self.left = wanted - job.images, self.left - job.images
            if wanted <= 0:
                break
        return Shard(tuple(jobs)) if jobs else None
