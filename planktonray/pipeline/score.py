"""The score stage: apply a bank to the archive vectors that it has not scored."""

import time
from dataclasses import replace

import pyarrow as pa

from planktonray.cluster.session import Cluster
from planktonray.detectors.bank import Bank
from planktonray.pipeline.progress import log, progress
from planktonray.pipeline.train import load_bank
from planktonray.pipeline.vectors import matrix
from planktonray.pipeline.visibility import check_visible
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


def unscored(manifest: Manifest, bank: str) -> list[File]:
    done = {file.part for file in manifest.select("scores", bank)} | {""}
    files = manifest.select("features", manifest.banks[bank].feature_set)
    return sorted((file for file in files if file.part not in done), key=lambda file: file.last or "", reverse=True)


def score(writer: Writer, cluster: Cluster, bank: str) -> int:
    """Returns the number of images scored."""
    store, manifest = writer.store, writer.manifest
    name = manifest.banks[bank].feature_set
    if (
        any("archive" in roles for roles in manifest.sources.values())
        and (lacking := manifest.rows("images") - manifest.rows("features", name)) > 0
    ):
        log.warning(
            f"{lacking:,} images have no {name} vector, so {bank} cannot score them. `planktonray run` extracts them."
        )
    if not (files := unscored(manifest, bank)):
        return 0
    check_visible(cluster, store)
    scored, started = 0, time.monotonic()
    try:
        with progress(f"Scoring with {bank}", sum(file.rows for file in files)) as advance:
            results = cluster.map(_score_file, (store, bank, load_bank(store, manifest, bank)), files)
            for file, written in zip(files, results, strict=True):
                advance(file.rows)
                if written:
                    writer.swap([], written)
                    scored += written[0].rows
                else:  # its archive images have all been replaced
                    writer.swap([file], [replace(file, part="")])
                if writer.is_due:
                    writer.commit()
    finally:  # finished files survive Ctrl-C and errors
        writer.commit()
    log.info(f"Scored {scored:,} images with {bank} in {time.monotonic() - started:.0f} s.")
    return scored


def _score_file(shared: tuple[Store, str, Bank], file: File) -> list[File]:
    store, name, bank = shared
    classes, schema = pa.array(bank.model.classes), SCHEMAS["scores"]

    def scores(rows: pa.Table) -> pa.Table:
        rows = rows if file.raw else rows.filter(rows["archive"])
        nearest, margin = bank.judge(matrix(rows))
        facts = [rows[column] for column in schema.names[:5]]
        return pa.table([*facts, pa.repeat(name, len(rows)), classes.take(nearest), margin, margin < 0], schema=schema)

    chunks = map(scores, store.chunks(file))
    return store.write("scores", chunks, owner=name, year=file.year, part=file.part, raw=file.raw)
