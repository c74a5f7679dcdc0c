"""The score stage: apply a bank to the archive vectors that it has not scored."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from planktonray.cluster.session import Cluster
from planktonray.detectors.bank import Bank
from planktonray.pipeline.progress import log, progress
from planktonray.pipeline.train import load_bank
from planktonray.pipeline.vectors import fill, matrix, pick_vectors
from planktonray.pipeline.visibility import check_visible
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


@dataclass(frozen=True)
class _Part:
    file: File
    fused: list[tuple[int, list[File]]]  # for each further feature set: its width, and files that may hold these images


class _IncompleteError(Exception):
    """An image has no vector yet in one of the fused sets."""


def unscored(manifest: Manifest, bank: str) -> list[File]:
    done = {file.part for file in manifest.select("scores", bank)} | {""}
    files = manifest.select("features", manifest.banks[bank].feature_set.split("+")[0])
    return sorted((file for file in files if file.part not in done), key=lambda file: file.last or "", reverse=True)


def score(writer: Writer, cluster: Cluster, bank: str) -> int:
    """Returns the number of images scored."""
    store, manifest = writer.store, writer.manifest
    if not (files := unscored(manifest, bank)):
        return 0
    check_visible(cluster, store)
    others = manifest.banks[bank].feature_set.split("+")[1:]
    parts = (
        _Part(
            file,
            [
                (manifest.feature_sets[name].dimension, _beside(file, manifest.select("features", name)))
                for name in others
            ],
        )
        for file in files
    )
    scored = waiting = 0
    old: list[File] = []
    new: list[File] = []
    started = time.monotonic()
    try:
        with progress(f"Scoring with {bank}", sum(file.rows for file in files)) as advance:
            results = cluster.map(_score_part, (store, bank, load_bank(store, manifest, bank)), parts)
            for file, written in zip(files, results, strict=True):
                advance(file.rows)
                if written is None:
                    waiting += file.rows
                elif written:
                    new += written
                    scored += written[0].rows
                else:  # its archive images have all been replaced
                    old.append(file)
                    new.append(replace(file, part=""))
                if writer.is_due:
                    _commit(writer, old, new)
    finally:
        _commit(writer, old, new)
    log.info(f"Scored {scored:,} images with {bank} in {time.monotonic() - started:.0f} s.")
    if waiting:
        log.warning(
            f"{waiting:,} images wait for their {' and '.join(others)} vectors. `planktonray run` extracts them."
        )
    return scored


def _commit(writer: Writer, old: list[File], new: list[File]) -> None:
    taken = old[:], new[:]
    old.clear()
    new.clear()
    writer.swap(*taken)
    writer.commit()


def _beside(file: File, candidates: list[File]) -> list[File]:
    alike = (other for other in candidates if other.year == file.year)
    if not file.raw:
        return list(alike)
    return [
        other
        for other in alike
        if (other.first or "") <= (file.last or "") and (file.first or "") <= (other.last or "")
    ]


def _score_part(shared: tuple[Store, str, Bank], part: _Part) -> list[File] | None:
    store, name, bank = shared
    file, classes = part.file, pa.array(bank.model.classes)

    def chunks() -> Iterator[pa.Table]:
        for rows in store.chunks(file):
            rows = rows if file.raw else rows.filter(rows["archive"])
            if not len(rows):
                continue
            blocks = [matrix(rows)]
            for width, files in part.fused:
                blocks.append(np.empty((len(rows), width), np.float16))
                request = store, rows["image_id"].combine_chunks()
                if not fill(blocks[-1], (pick_vectors(request, other) for other in files)).all():
                    raise _IncompleteError
            nearest, margin = bank.judge(np.hstack(blocks) if part.fused else blocks[0])
            facts = [rows[column] for column in SCHEMAS["scores"].names[:5]]
            yield pa.table(
                [*facts, pa.repeat(name, len(rows)), classes.take(nearest), margin, margin < 0],
                schema=SCHEMAS["scores"],
            )

    try:
        return store.write("scores", list(chunks()), owner=name, year=file.year, part=file.part, raw=file.raw)
    except _IncompleteError:
        return None
