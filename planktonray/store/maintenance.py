"""Checking files against the manifest, merging small ones, and removing dead ones."""

import glob
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import Any

from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import OWN_NAME, Store, checksum, new_id
from planktonray.store.writer import Writer

TARGET_BYTES = 2**28
CHECKPOINTS = "tuning"
_APPENDED = ("images", "sizes", "predictions", "features", "label_history", "evaluations", "alert_examples")


def find_damage(store: Store, manifest: Manifest, quick: bool) -> dict[File, str]:
    def check(file: File) -> str | None:
        with store.errors(f"read {file.path}"):
            try:
                size = store.fs.size(f"{store.root}/{file.path}")
            except FileNotFoundError:
                return "is missing"
            if size != file.bytes:
                return f"has {size:,} bytes instead of {file.bytes:,}"
            if quick:
                return None
            with store.open(file) as handle:
                return None if checksum(handle) == file.crc32 else "has changed since it was written"

    with ThreadPoolExecutor(8) as pool:
        faults = zip(manifest.files, pool.map(check, manifest.files), strict=True)
        return {file: fault for file, fault in faults if fault}


def plan_merges(manifest: Manifest) -> Iterator[list[list[File]]]:
    """Each merge is a list of file groups: a table's small files, then the scores made from them by bank."""
    scores: dict[str, dict[str, File]] = defaultdict(dict)
    for file in manifest.select("scores"):
        scores[file.part][file.owner] = file
    alike: dict[tuple[Any, ...], list[list[File]]] = defaultdict(list)
    for file in sorted(manifest.files, key=lambda file: file.first or ""):
        if file.table in _APPENDED and file.bytes < TARGET_BYTES / 2:
            banks = tuple(sorted(scores[file.part])) if file.table == "features" else ()
            groups = alike[file.table, file.owner, file.year, file.raw, file.part == "", banks]
            if not groups or sum(member.bytes for member in groups[-1]) + file.bytes > TARGET_BYTES:
                groups.append([])
            groups[-1].append(file)
    for (*_, banks), groups in alike.items():
        for group in groups:
            if len(group) > 1:
                yield [group, *([scores[file.part][bank] for file in group] for bank in banks)]


def merge(store: Store, groups: list[list[File]]) -> tuple[list[File], list[File]]:
    part = new_id() if groups[0][0].part else ""
    merged = []
    for files in groups:
        like = files[0]
        chunks = chain.from_iterable(map(store.chunks, files))
        merged += store.write(like.table, chunks, owner=like.owner, year=like.year, raw=like.raw, part=part)
    return list(chain.from_iterable(groups)), merged


def remove_checkpoints(store: Store, folder: str) -> None:
    with store.errors("remove checkpoints"), suppress(FileNotFoundError):
        store.fs.rm(glob.escape(f"{store.root}/{folder}"), recursive=True)


def _remove_abandoned_tunings(store: Store, cutoff: float) -> None:
    last_written: dict[str, float] = defaultdict(float)
    for path in store.fs.find(f"{store.root}/{CHECKPOINTS}"):
        if match := re.match(f"{CHECKPOINTS}/[0-9a-f]{{16}}(?=/)", path[len(store.root) + 1 :]):
            last_written[match[0]] = max(last_written[match[0]], store.fs.modified(path).timestamp())
    for folder, written in last_written.items():
        if written <= cutoff:
            remove_checkpoints(store, folder)


def remove_dead_files(writer: Writer, grace_seconds: float) -> tuple[int, int]:
    """Remove files that no reader of a recent manifest can need. Returns their number and bytes."""
    store, manifest = writer.store, writer.manifest
    needed = {file.path for file in manifest.files} | {bank.labels for bank in manifest.banks.values()}
    cutoff = time.time() - grace_seconds
    removed = size = 0
    with store.errors("remove dead files"):
        _remove_abandoned_tunings(store, cutoff)
        for folder in (*SCHEMAS, "banks", "models", "groupings", "index_axes", "metrics", "manifests"):
            for full_path, info in store.fs.find(f"{store.root}/{folder}", detail=True).items():
                path = full_path[len(store.root) + 1 :]
                if path in needed or not OWN_NAME.fullmatch(path.rpartition("/")[2]):
                    continue
                if (manifest.retired.get(path) or store.fs.modified(full_path).timestamp()) <= cutoff:
                    store.fs.rm_file(full_path)
                    removed, size = removed + 1, size + info["size"]
    writer.update(retired={path: when for path, when in manifest.retired.items() if when > cutoff})
    return removed, size
