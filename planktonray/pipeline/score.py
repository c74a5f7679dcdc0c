"""The score stage: apply a bank to the archive vectors that it has not scored."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa

from planktonray.cluster.session import Cluster
from planktonray.detectors.bank import Bank
from planktonray.features.spec import members
from planktonray.pipeline.progress import log, progress
from planktonray.pipeline.train import load_bank
from planktonray.pipeline.vectors import NoVectorError, collect_vectors, matrix
from planktonray.pipeline.visibility import check_visible
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


def unscored(manifest: Manifest, bank: str) -> list[File]:
    done = {file.part for file in manifest.select("scores", bank)} | {""}
    files = manifest.select("features", manifest.leader(manifest.banks[bank].feature_set))
    return sorted((file for file in files if file.part not in done), key=lambda file: file.last or "", reverse=True)


def score(writer: Writer, cluster: Cluster, bank: str) -> int:
    """Returns the number of images scored."""
    store, manifest = writer.store, writer.manifest
    name = min(members(manifest.banks[bank].feature_set), key=lambda name: manifest.rows("features", name))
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
            others = set(members(manifest.banks[bank].feature_set)) - {files[0].owner}
            beside = tuple(file for other in others for file in manifest.select("features", other))
            shared = store, replace(manifest, files=beside, retired={}), bank, load_bank(store, manifest, bank)
            results = cluster.map(_score_file, shared, files)
            for file, written in zip(files, results, strict=True):
                advance(file.rows)
                if written:
                    writer.swap([], written)
                    scored += written[0].rows
                elif written is not None:  # its archive images have all been replaced
                    writer.swap([file], [replace(file, part="")])
                if writer.is_due:
                    writer.commit()
    finally:  # finished files survive Ctrl-C and errors
        writer.commit()
    log.info(f"Scored {scored:,} images with {bank} in {time.monotonic() - started:.0f} s.")
    return scored


def _score_file(shared: tuple[Store, Manifest, str, Bank], file: File) -> list[File] | None:
    """None if one of the fused sets has yet to be extracted for some of its images."""
    store, manifest, name, bank = shared
    sets = members(manifest.banks[name].feature_set)
    at = sets.index(file.owner)
    ids = store.read("features", [file] if len(sets) > 1 else [], ["image_id", "time", "archive"])
    ids = ids if file.raw else ids.filter(ids["archive"])
    times = ids["time"].unique().to_pylist()
    try:
        before, after = (
            collect_vectors(store, manifest, part, ids["image_id"], times) for part in (sets[:at], sets[at + 1 :])
        )
    except NoVectorError:
        return None
    done = 0
    classes, schema = pa.array(bank.model.classes), SCHEMAS["scores"]

    def scores(rows: pa.Table) -> pa.Table:
        nonlocal done
        rows = rows if file.raw else rows.filter(rows["archive"])
        x, span, done = matrix(rows), slice(done, done + len(rows)), done + len(rows)
        nearest, margin = bank.judge(np.hstack([before[span], x, after[span]]) if len(sets) > 1 else x)
        facts = [rows[column] for column in schema.names[:5]]
        return pa.table([*facts, pa.repeat(name, len(rows)), classes.take(nearest), margin, margin < 0], schema=schema)

    chunks = map(scores, store.chunks(file))
    return store.write("scores", chunks, owner=name, year=file.year, part=file.part, raw=file.raw)
