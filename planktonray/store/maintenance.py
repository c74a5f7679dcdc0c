"""Checking files against the manifest, and removing dead ones."""

import glob
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import OWN_NAME, Store, checksum
from planktonray.store.writer import Writer

CHECKPOINTS = "tuning"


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
