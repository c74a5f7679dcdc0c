"""Merging small files into large ones."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import chain
from typing import Any

from planktonray.errors import StoreError
from planktonray.log import log
from planktonray.store.manifest import File, Manifest
from planktonray.store.storage import Store, checksum, new_id
from planktonray.store.writer import COMMIT_SECONDS, Writer

TARGET_BYTES = 2**28
_APPENDED = ("images", "sizes", "predictions", "features", "label_history", "evaluations", "alert_examples")
_FILES_AT_ONCE, _THREADS = 16, 2
_LONGEST_FINISH = 300  # seconds; a store that was never merged catches up over several jobs


def _size(files: list[File]) -> int:
    return sum(file.bytes for file in files)


def plan_merges(manifest: Manifest, fully: bool) -> Iterator[list[list[File]]]:
    """Each merge is a list of file groups: a table's small files, then the scores made from them by bank.

    Unless `fully`, files wait for others of about their size, so that a row is rewritten only a few times in all.
    """
    scores: dict[str, dict[str, File]] = defaultdict(dict)
    for file in manifest.select("scores"):
        scores[file.part][file.owner] = file
    alike: dict[tuple[Any, ...], list[list[File]]] = defaultdict(list)
    for file in sorted(manifest.files, key=lambda file: file.first or ""):
        if file.table in _APPENDED and file.bytes < TARGET_BYTES / 2:
            banks = tuple(sorted(scores[file.part])) if file.table == "features" else ()
            magnitude = 0 if fully else int(math.log(file.bytes, _FILES_AT_ONCE))
            groups = alike[file.table, file.owner, file.year, file.raw, file.part == "", magnitude, banks]
            if not groups or _size(groups[-1]) + file.bytes > TARGET_BYTES:
                groups.append([])
            groups[-1].append(file)
    for (*_, banks), groups in alike.items():
        for group in groups:
            if len(group) > 1 and (fully or len(group) >= _FILES_AT_ONCE or _size(group) >= TARGET_BYTES / 2):
                yield [group, *([scores[file.part][bank] for file in group] for bank in banks)]


def merge(store: Store, groups: list[list[File]]) -> tuple[list[File], list[File]]:
    for file in chain.from_iterable(groups):  # else damage would get a checksum of its own
        with store.reading(file), store.open(file) as handle:
            if checksum(handle) != file.crc32:
                raise OSError("it has changed since it was written")
    part = new_id() if groups[0][0].part else ""
    merged = []
    for files in groups:
        like = files[0]
        chunks = chain.from_iterable(map(store.chunks, files))
        merged += store.write(like.table, chunks, owner=like.owner, year=like.year, raw=like.raw, part=part)
    return list(chain.from_iterable(groups)), merged


class Merger:
    """Merges beside a job that goes on writing. Only the job's own thread touches the writer."""

    def __init__(self, writer: Writer) -> None:
        self.writer, self.has_failed = writer, False
        self.pool = ThreadPoolExecutor(_THREADS)
        self.running: dict[Future[tuple[list[File], list[File]]], set[File]] = {}

    def step(self) -> None:
        """Take in the merges that have finished, and start those that are due."""
        live = set(self.writer.manifest.files)
        for future in [future for future in self.running if future.done()]:
            is_wanted = self.running.pop(future) <= live
            try:
                old, new = future.result()
            except StoreError as error:
                if is_wanted and not self.has_failed:
                    log.warning(f"Small files are not being merged. {error}")
                self.has_failed |= is_wanted
            else:
                self.writer.swap(*((old, new) if is_wanted else (new, [])))
        busy = set().union(*self.running.values())
        idle = replace(self.writer.manifest, files=tuple(f for f in self.writer.manifest.files if f not in busy))
        for groups in () if self.has_failed else plan_merges(idle, fully=False):
            self.running[self.pool.submit(merge, self.writer.store, groups)] = set(chain.from_iterable(groups))

    def finish(self) -> None:
        deadline = time.monotonic() + _LONGEST_FINISH
        self.step()
        while self.running and (left := deadline - time.monotonic()) > 0:
            wait(self.running, min(left, COMMIT_SECONDS))
            self.step()
            if self.writer.is_due:
                self.writer.commit()

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
        self.writer.store.remove(
            file.path for one in self.running if not (one.cancelled() or one.exception()) for file in one.result()[1]
        )
