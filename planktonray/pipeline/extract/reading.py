"""Reading a shard in batches: pixels to embed, and the rows that describe them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pyarrow as pa

from planktonray.errors import UnreadableError
from planktonray.pipeline.extract.bin_rows import BinRow, row_of_content
from planktonray.pipeline.extract.copies import read_whole_copy
from planktonray.pipeline.extract.shards import BinJob, ImageJob, Shard, reject_for
from planktonray.pipeline.pixels import read_images
from planktonray.records import Pixels, Reject
from planktonray.sources.ids import roi_id
from planktonray.sources.ifcb.bins import Bin, BinFiles
from planktonray.sources.locations import IN_ZIP, Reader
from planktonray.store.schemas import SCHEMAS

_ROWS = pa.unify_schemas([SCHEMAS["images"], pa.schema(map(SCHEMAS["features"].field, ("archive", "digest")))])
_OF_THE_JOB = [name for name in _ROWS.names if name not in ("height", "width")]
_BATCH_BYTES, _BINS_AHEAD, _FIRST_REMOTE = 2**27, 4, 32


@dataclass(frozen=True)
class Rows:
    """All that reading gives besides pixels."""

    features: pa.Table = field(default_factory=_ROWS.empty_table)  # a row for each image to embed
    images: pa.Table = field(default_factory=_ROWS.empty_table)  # those that the table `images` lacks
    bins: Sequence[BinRow] = ()
    rejects: Sequence[Reject] = ()
    is_new: Sequence[bool] = ()  # for each image to embed: whether the store has never seen its pixels


Batch = tuple[list[Pixels], Rows]


def join_rows(parts: Sequence[Rows]) -> Rows:
    return Rows(
        pa.concat_tables([part.features for part in parts]),
        pa.concat_tables([part.images for part in parts]),
        [row for part in parts for row in part.bins],
        [reject for part in parts for reject in part.rejects],
        [flag for part in parts for flag in part.is_new],
    )


def read_batches(shard: Shard, size: int) -> Iterator[Batch]:
    """Each has about `size` images, or fewer if they are large. A bin is never split."""
    with Reader() as reader:
        if shard.is_raw:
            is_remote = any("://" in job.files.roi and IN_ZIP not in job.files.roi for job in shard.jobs)
            read = _read_ahead(shard.jobs) if is_remote else (read_bin_job(job, reader) for job in shard.jobs)
            for bins in in_batches(read, lambda read: read[0], size, _FIRST_REMOTE if is_remote else size):
                yield [image for images, _ in bins for image in images], join_rows([rows for _, rows in bins])
        else:
            yield from map(_file_batch, in_batches(read_images(shard.jobs, reader), _pixels_in, size))


def _read_ahead(jobs: Sequence[BinJob]) -> Iterator[Batch]:
    """In order, with the next few bins already on their way."""

    def read(job: BinJob) -> Batch:
        with Reader() as reader:
            return read_bin_job(job, reader)

    with ThreadPoolExecutor(_BINS_AHEAD) as pool:
        coming = deque(pool.submit(read, job) for job in jobs[:_BINS_AHEAD])
        for job in jobs[_BINS_AHEAD:]:
            yield coming.popleft().result()
            coming.append(pool.submit(read, job))
        yield from (one.result() for one in coming)


def read_bin_job(job: BinJob, reader: Reader) -> Batch:
    whole, rejects = read_whole_copy(job, reader)
    if not whole:
        return [], Rows(rejects=rejects)
    copy, content = whole
    row = row_of_content(copy.files, content)
    if row.status == "skipped":
        return [], Rows(bins=[row], rejects=rejects)
    rejects += [
        Reject(copy.files.adc, "line", text, False, row.bin_id, origin=copy.origin) for text in content.warnings
    ]
    rows = _roi_rows(copy.files, content)
    if job.has_vectors and content.digest == job.digest:  # it was only moved or touched
        return [], Rows(images=rows, bins=[row], rejects=rejects)
    return list(content.images.values()), Rows(rows, rows, [row], rejects, [content.digest != job.digest] * len(rows))


def _roi_rows(files: BinFiles, content: Bin) -> pa.Table:
    name, images = files.id, content.images
    own = {
        "image_id": [roi_id(name.text, number) for number in images],
        "roi": list(images),
        "height": [image.shape[0] for image in images.values()],
        "width": [image.shape[1] for image in images.values()],
    }
    shared = {"bin_id": name.text, "time": name.time, "year": name.time.year, "instrument": name.instrument}
    shared |= {"source": files.roi, "archive": True, "digest": None}
    columns = {key: pa.repeat(pa.scalar(value, _ROWS.field(key).type), len(images)) for key, value in shared.items()}
    return pa.table(own | columns, _ROWS)


def _pixels_in(read: tuple[ImageJob, Pixels | Exception]) -> list[Pixels]:
    return [] if isinstance(read[1], Exception) else [read[1]]


def _file_batch(read: list[tuple[ImageJob, Pixels | Exception]]) -> Batch:
    images, rows, is_new, rejects = [], [], [], []
    for job, pixels in read:
        if isinstance(pixels, Exception):
            rejects.append(reject_for(job, str(pixels), isinstance(pixels, UnreadableError)))
            continue
        images.append(pixels)
        rows.append(
            {name: getattr(job, name) for name in _OF_THE_JOB} | {"height": len(pixels), "width": pixels.shape[1]}
        )
        is_new.append(job.changed or not job.stored)
    table = pa.Table.from_pylist(rows, _ROWS)
    return images, Rows(table, table.filter(pa.array(is_new, pa.bool_())), rejects=rejects, is_new=is_new)


def in_batches[T](
    items: Iterable[T], images_of: Callable[[T], list[Pixels]], size: int, first: int | None = None
) -> Iterator[list[T]]:
    """They double from the size `first`, so that work starts before a whole batch has come."""
    group: list[T] = []
    count, held, wanted = 0, 0, min(size, first or size)
    for item in items:
        group.append(item)
        count += len(images := images_of(item))
        held += sum(image.nbytes for image in images)
        if count >= wanted or held > _BATCH_BYTES:
            yield group
            group, count, held, wanted = [], 0, 0, min(size, 2 * wanted)
    if group:
        yield group
