"""The worker inside an extraction actor: read a shard, embed it, publish its files."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planktonray.cluster.sizing import Slot
from planktonray.errors import ModelError, UnreadableError
from planktonray.features.spec import DESCRIPTORS
from planktonray.pipeline.feature_sets import Recipe
from planktonray.pipeline.reading import bin_columns, read_images, read_whole_bin, reject_for
from planktonray.pipeline.shards import BinJob, Receipt, Shard
from planktonray.pipeline.visibility import require_visible
from planktonray.records import Array, Pixels
from planktonray.sources.locations import Reader
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import by_year

_FACTS = pa.unify_schemas([SCHEMAS["images"], SCHEMAS["features"].remove(len(SCHEMAS["features"]) - 1)])
_CHUNK_BYTES = 2**27


class Extractor:
    def __init__(self, store: Store, recipe: Recipe, slot: Slot) -> None:
        from planktonray.features.device import prepare_process

        require_visible(store, "an actor's node")  # it may have joined after the driver's check
        prepare_process(slot.threads)
        pa.set_cpu_count(slot.threads or pa.cpu_count())
        self.store, self.name = store, recipe.name
        self.encoder = recipe.build("cuda" if slot.gpus else "cpu")
        self.chunk_images = min(16384 if slot.gpus else 1024, 2**26 // DESCRIPTORS.get(recipe.name, 1))
        self.done = 0
        self._model = threading.Lock()  # on a GPU two shards are in flight

    def run(self, shard: Shard) -> Receipt:
        receipt = Receipt(shard, fingerprint=self.encoder.fingerprint, seconds=defaultdict(float))
        facts: dict[str, list[pa.Table]] = {"images": [], "features": []}
        vectors: list[Array] = []
        raw = isinstance(shard.jobs[0], BinJob)
        with Reader() as reader, ThreadPoolExecutor(1) as background:
            images = (self._bins if raw else self._files)(shard, reader, receipt, facts)

            def next_chunk() -> list[Pixels]:
                with _timed(receipt, "read"):
                    chunk, size = [], 0
                    for image in islice(images, self.chunk_images):
                        chunk.append(image)
                        if (size := size + image.nbytes) > _CHUNK_BYTES:
                            break
                    return chunk

            upcoming = background.submit(next_chunk)
            while chunk := upcoming.result():
                upcoming = background.submit(next_chunk)
                with self._model, _timed(receipt, "model"):
                    vectors.append(self.encoder.encode(chunk).astype(np.float16))
                    self.done += len(chunk)
        with _timed(receipt, "write"):
            self._publish(receipt, facts, vectors, raw)
        return receipt

    def _bins(
        self, shard: Shard, reader: Reader, receipt: Receipt, facts: dict[str, list[pa.Table]]
    ) -> Iterator[Pixels]:
        for job in shard.jobs:
            if content := read_whole_bin(job, reader, receipt):
                own, shared = bin_columns(job.files, content)
                rows = _table(own, list(content.images.values()), shared | {"feature_set": self.name})
                facts["images"].append(rows)
                if not (job.has_vectors and content.digest == job.digest):  # else it was only moved or touched
                    facts["features"].append(rows)
                    yield from content.images.values()

    def _files(
        self, shard: Shard, reader: Reader, receipt: Receipt, facts: dict[str, list[pa.Table]]
    ) -> Iterator[Pixels]:
        rows, new = [], []
        for job, pixels in read_images(shard.jobs, reader):
            if isinstance(pixels, Exception):
                receipt.rejects.append(reject_for(job, str(pixels), isinstance(pixels, UnreadableError)))
                continue
            rows.append(job.facts | {"height": pixels.shape[0], "width": pixels.shape[1], "feature_set": self.name})
            new.append(job.changed or not job.stored)
            yield pixels
        table = pa.Table.from_pylist(rows, _FACTS)
        facts["features"].append(table)
        facts["images"].append(table.filter(pa.array(new, pa.bool_())))

    def _publish(self, receipt: Receipt, facts: dict[str, list[pa.Table]], vectors: list[Array], raw: bool) -> None:
        tables = {name: pa.concat_tables(parts or [_FACTS.empty_table()]) for name, parts in facts.items()}
        tables["images"] = tables["images"].select(SCHEMAS["images"].names)
        if vectors:
            matrix = np.concatenate(vectors)
            if not np.isfinite(matrix).all():
                raise ModelError(f"{self.name} gave vectors that are not finite in float16. Check its weights.")
            receipt.vectors, receipt.dimension = matrix.shape
            column = pa.FixedSizeListArray.from_arrays(matrix.ravel(), receipt.dimension)
            tables["features"] = (
                tables["features"].select(SCHEMAS["features"].names[:-1]).append_column("vector", column)
            )
        for name, table in tables.items():
            for year, rows in by_year(table):
                keys = {}
                if name == "features":  # only a file that holds archive images is a part to be scored
                    keys = {"owner": self.name, "part": new_id() if pc.any(rows["archive"]).as_py() else ""}
                receipt.files += self.store.write(name, [rows], year=year, raw=raw, **keys)


def _table(own: dict[str, Any], images: list[Pixels], shared: dict[str, Any]) -> pa.Table:
    own = own | {
        "height": [image.shape[0] for image in images],
        "width": [image.shape[1] for image in images],
    }
    columns = [
        pa.array(own[field.name], field.type)
        if field.name in own
        else pa.repeat(pa.scalar(shared[field.name], field.type), len(images))
        for field in _FACTS
    ]
    return pa.Table.from_arrays(columns, schema=_FACTS)


@contextmanager
def _timed(receipt: Receipt, stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    receipt.seconds[stage] += time.perf_counter() - started
