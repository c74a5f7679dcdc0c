"""The score stage: apply a bank to the archive vectors that it has not scored."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from planktonray.cluster.session import Cluster
from planktonray.detectors.bank import Bank
from planktonray.detectors.prevalence import to_evidence
from planktonray.features.recipes import members
from planktonray.log import log
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.byte_columns import byte_column
from planktonray.pipeline.progress import progress
from planktonray.pipeline.scoring.adjust import adjust
from planktonray.pipeline.vectors import find_vectors, image_sizes, matrix
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Array
from planktonray.store import settled
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.settled import digest_of
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


def score(writer: Writer, cluster: Cluster, bank: str) -> int:
    """Returns the number of images scored."""
    store, manifest = writer.store, writer.manifest
    fused = manifest.banks[bank].feature_set
    _warn_of_lacking_vectors(manifest, bank)
    others = set(members(fused)) - {manifest.leader(fused)}
    beside = tuple(file for file in manifest.select("features") if file.owner in others)
    stage, state = settled.fusion(bank), digest_of(sorted(file.path for file in beside))
    may_fill_gaps = bool(others) and not settled.is_settled(manifest, stage, state)
    done = {file.part: file for file in manifest.select("scores", bank)}

    def is_pending(file: File) -> bool:
        return file.part not in done or (may_fill_gaps and done[file.part].rows < _archive_rows(store, file).sum())

    files = [file for file in manifest.select("features", manifest.leader(fused)) if file.part and is_pending(file)]
    files.sort(key=lambda file: file.last or "", reverse=True)
    orphans = done.keys() - {file.part for file in manifest.select("features")}
    scored, started = 0, time.monotonic()
    try:
        if files:
            check_visible(cluster, store)
            shared = (
                store,
                replace(manifest, files=(*beside, *manifest.select("images")), retired={}),
                bank,
                load_bank(store, manifest, bank),
            )
            with progress(f"Scoring with {bank}", sum(file.rows for file in files)) as advance:
                for file, written in zip(files, cluster.map_threaded(_score_file, shared, files), strict=True):
                    advance(file.rows)
                    old = [done[file.part]] if file.part in done else []
                    if orphans:
                        _replace_orphans(writer, bank, orphans, written)
                    writer.swap(old, written)
                    scored += sum(one.rows for one in written) - sum(one.rows for one in old)
                    if not written and not _archive_rows(store, file).any():  # they have all been replaced
                        writer.swap([file], [replace(file, part="")])
                    if writer.is_due:
                        writer.commit()
            log.info(f"Scored {scored:,} images with {bank} in {time.monotonic() - started:.0f} s.")
        if others:
            writer.settle(stage, state)
        adjust(writer, cluster, bank)
    finally:  # finished files survive Ctrl-C and errors
        writer.commit()
    return scored


def _replace_orphans(writer: Writer, bank: str, parts: set[str], new: list[File]) -> None:
    """Scores outlive a lost vector file, until their images have been extracted and scored again."""
    orphans = [file for file in writer.manifest.select("scores", bank) if file.part in parts]
    writer.drop(orphans, "image_id", writer.store.read("scores", new, ["image_id"])["image_id"].combine_chunks())


def _warn_of_lacking_vectors(manifest: Manifest, bank: str) -> None:
    name = min(members(manifest.banks[bank].feature_set), key=lambda name: manifest.rows("features", name))
    lacking = manifest.rows("images") - manifest.rows("features", name)
    if lacking > 0 and any("archive" in roles for roles in manifest.sources.values()):
        log.warning(
            f"{lacking:,} images have no {name} vector, so {bank} cannot score them. "
            "`planktonray run` extracts those that are still in their sources."
        )


def _archive_rows(store: Store, file: File) -> Array:
    return np.ones(file.rows, bool) if file.raw else store.read("features", [file], ["archive"])["archive"].to_numpy()


def _score_file(shared: tuple[Store, Manifest, str, Bank], file: File) -> list[File]:
    """An image that lacks one of several fused vectors is passed over."""
    store, manifest, name, bank = shared
    sets, wanted = members(manifest.banks[name].feature_set), _archive_rows(store, file)
    ids = store.read("features", [file], ["image_id", "time"])
    times = ids["time"].unique().to_pylist()
    sizes = image_sizes(store, manifest, ids["image_id"], times) if bank.sizes else np.full((file.rows, 2), np.nan)
    at = sets.index(file.owner)
    (before, has_before), (after, has_after) = (
        find_vectors(store, manifest, part, ids["image_id"], times) for part in (sets[:at], sets[at + 1 :])
    )
    wanted = wanted & has_before & has_after

    def scores() -> Iterator[pa.Table]:
        end = 0
        for rows in store.chunks(file):
            span, end = slice(end, end + len(rows)), end + len(rows)
            x = np.hstack([before[span], matrix(rows), after[span]]) if len(sets) > 1 else matrix(rows)
            rows, own_sizes = rows.select(SCHEMAS["scores"].names[:5]), sizes[span]
            if not wanted[span].all():
                rows, x, own_sizes = rows.filter(wanted[span]), x[wanted[span]], own_sizes[wanted[span]]
            yield _score_rows(rows, name, bank, x, own_sizes)

    return store.write("scores", scores(), owner=name, year=file.year, part=file.part, raw=file.raw)


def _score_rows(rows: pa.Table, name: str, bank: Bank, x: Array, sizes: Array) -> pa.Table:
    found, schema = bank.predict(x, sizes), SCHEMAS["scores"]
    columns = {field.name: pa.nulls(len(x), field.type) for field in schema} | dict(
        zip(rows.column_names, rows.columns, strict=True)
    )
    columns |= {"bank": pa.repeat(name, len(x)), "nearest_class": pa.array(bank.model.classes).take(found.nearest)}
    columns |= {"score": found.margins, "is_anomaly": found.margins < 0}
    if bank.sizes:
        columns["size_deviation"] = bank.sizes.deviations(sizes, found.nearest)[:, 0].round(1)
    if found.log_probabilities is not None:
        columns["evidence"] = byte_column(to_evidence(found.log_probabilities))
    return pa.table(columns, schema)
