"""The worker inside an extraction actor: read a shard, embed it, write its files."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray.cluster.gpus import device_for
from planktonray.cluster.sizing import Slot
from planktonray.errors import ModelError
from planktonray.features.recipes import recipe_of
from planktonray.pipeline.extract.reading import Rows, join_rows, read_batches
from planktonray.pipeline.extract.shards import Shard, ShardResult
from planktonray.pipeline.extract.sizes import write_sizes
from planktonray.pipeline.feature_sets import EncoderFactory
from planktonray.pipeline.vectors import vector_column
from planktonray.pipeline.visibility import require_visible
from planktonray.records import Array, Pixels
from planktonray.sources.web.client import limit_connections
from planktonray.store.manifest import File
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import by_year

_WRITTEN_AT_ONCE = 4096


class Extractor:
    def __init__(self, store: Store, factory: EncoderFactory, measures: bool, connections: int, slot: Slot) -> None:
        from planktonray.features.device import prepare_process

        require_visible(store, "an actor's node")  # it may have joined after the driver's check
        prepare_process(slot.threads)
        limit_connections(connections)
        pa.set_cpu_count(slot.threads or pa.cpu_count())
        self.store, self.name, self.measures = store, factory.name, measures
        self.is_rounded = factory.is_rounded
        self.encoder = factory.build(device_for(slot.gpus))
        self.batch_size = min(16384 if slot.gpus else 1024, 2**26 // (recipe_of(self.name).width or 1))
        self.done = 0
        self._model = threading.Lock()  # on a GPU several shards are in flight

    def run(self, shard: Shard) -> ShardResult:
        vectors: list[Array] = []
        parts, sizes, seconds = [], [], Counter[str]()
        for (images, rows), reading in _ahead(read_batches(shard, self.batch_size)):
            with self._model:
                embedded, embedding = _timed(self._embed, images)
            parts.append(rows)
            vectors += map(self._as_float16, embedded)
            seconds.update({"read": reading, "model": embedding})
            if self.measures:
                measured, measuring = _timed(_measure, list(compress(images, rows.is_new)))
                sizes.append(measured)
                seconds.update({"sizes": measuring})
        rows, matrix = join_rows(parts), np.concatenate(vectors or [np.empty((0, 0), np.float16)])
        files, writing = _timed(self._write, rows, matrix, shard.is_raw)
        if any(map(len, sizes)):
            files += write_sizes(self.store, rows.features.filter(rows.is_new), np.concatenate(sizes), shard.is_raw)
        seconds.update({"write": writing})
        count, dimension = matrix.shape
        return ShardResult(shard, files, rows.bins, rows.rejects, count, self.encoder.fingerprint, dimension, seconds)

    def _embed(self, images: list[Pixels]) -> list[Array]:
        vectors = []
        for start in range(0, len(images), self.batch_size):
            vectors.append(self.encoder.encode(images[start : start + self.batch_size]))
            self.done += len(vectors[-1])
        return vectors

    def _as_float16(self, vectors: Array) -> Array:
        if not max(vectors.max(), -vectors.min()) <= np.finfo(np.float16).max:
            raise ModelError(f"{self.name} gave vectors that are not finite in float16. Check its weights.")
        return vectors.astype(np.float16)

    def _write(self, rows: Rows, vectors: Array, raw: bool) -> list[File]:
        files = []
        for year, images in by_year(rows.images.select(SCHEMAS["images"].names)):
            files += self.store.write("images", [images], year=year, raw=raw)
        if not len(vectors):
            return files
        table = rows.features.append_column("feature_set", pa.repeat(self.name, len(vectors)))
        for year, own in by_year(table.append_column("row", pa.array(np.arange(len(vectors))))):
            part = new_id() if pc.any(own["archive"]).as_py() else ""  # only archive images are scored
            chunks = self._with_vectors(own, vectors)
            files += self.store.write("features", chunks, year=year, raw=raw, owner=self.name, part=part)
        return files

    def _with_vectors(self, rows: pa.Table, vectors: Array) -> Iterator[pa.Table]:
        """A few at a time, since they are written from float32, which takes twice the room."""
        for start in range(0, len(rows), _WRITTEN_AT_ONCE):
            some = rows.slice(start, _WRITTEN_AT_ONCE)
            column = vector_column(vectors[some["row"].to_numpy()], self.is_rounded)
            yield some.append_column("vector", column).select(SCHEMAS["features"].names)


def _measure(images: list[Pixels]) -> Array:
    from planktonray.morphometry.sizes import measure_images

    return measure_images(images)


def _timed[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def _ahead[T](items: Iterator[T]) -> Iterator[tuple[T, float]]:
    """Each item with the seconds that it took. The next is made on another thread while this one is used."""
    with ThreadPoolExecutor(1) as background:
        upcoming = background.submit(_timed, next, items, None)
        while (item := upcoming.result())[0] is not None:
            upcoming = background.submit(_timed, next, items, None)
            yield item
