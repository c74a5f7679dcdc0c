"""Measuring the images that have no sizes. New ones are measured as they are extracted."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from planktonray.cluster.session import Cluster
from planktonray.log import log
from planktonray.pipeline.extract.reading import in_batches
from planktonray.pipeline.pixels import Archive
from planktonray.pipeline.progress import progress
from planktonray.pipeline.request import Selection
from planktonray.pipeline.visibility import check_visible
from planktonray.records import Array, Row, serial_map
from planktonray.sources.web.client import is_web
from planktonray.store import settled
from planktonray.store.manifest import File, covering, overlapping
from planktonray.store.schemas import SCHEMAS, rows_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.database import Database, connect
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, by_year

_KEYS, _TASK_IMAGES = SCHEMAS["sizes"].names[:5], 5000


def write_sizes(store: Store, images: pa.Table, sizes: Array, raw: bool) -> list[File]:
    rows = pa.table(
        [*images.select(_KEYS).columns, *sizes.T.copy()],
        schema=SCHEMAS["sizes"],
    )
    return [file for year, own in by_year(rows) for file in store.write("sizes", [own], year=year, raw=raw)]


def keep_imported_sizes(writer: Writer, measured: Sequence[File]) -> None:
    """They may have been imported before their bins came."""
    imported = overlapping((file for file in writer.manifest.select("sizes") if file.owner), measured)
    writer.drop(measured, "image_id", writer.store.read("sizes", imported, ["image_id"])["image_id"].combine_chunks())


def measure_the_rest(writer: Writer, cluster: Cluster, selection: Selection) -> None:
    faults: list[str] = []
    for year in sorted({file.year for file in writer.manifest.select("images")}, key=lambda year: -(year or 0)):
        if not settled.is_settled(writer.manifest, settled.measuring(year), _inputs(writer, year, selection)):
            faults += (own := _measure_year(writer, cluster, year, selection))
            if not own:
                writer.settle(settled.measuring(year), _inputs(writer, year, selection))
    if faults:
        log.warning(f"{len(faults):,} images cannot be measured, such as {faults[0]}. Biovolume leaves their bins out.")


def _of_year(writer: Writer, table: str, year: int | None) -> list[File]:
    return [file for file in writer.manifest.select(table) if file.year == year]


def _inputs(writer: Writer, year: int | None, selection: Selection) -> str:
    return digest_of(
        sorted(file.path for table in ("images", "sizes") for file in _of_year(writer, table, year)), selection
    )


def _measure_year(writer: Writer, cluster: Cluster, year: int | None, selection: Selection) -> list[str]:
    faults, archive = [], Archive(writer.store, writer.manifest.only("images", "bins", "files"))
    with connect(writer.store) as db:
        lacking = db.create(f"FROM {_lacking(writer, db, year)} ORDER BY raw, bin_id, image_id")
        if count := lacking.count():
            writer.commit()
            check_visible(cluster, writer.store)
            on_the_web = any(map(is_web, writer.manifest.sources))  # one process keeps to the allowed connections
            tasks = _in_tasks(db.chunks(f"FROM {lacking}"), selection)
            with progress("Measuring", count) as advance:
                for files, unread in (serial_map if on_the_web else cluster.map)(_measure, archive, tasks):
                    writer.swap([], files)
                    faults += unread
                    advance(sum(file.rows for file in files))
                    if writer.is_due:
                        writer.commit()
    return faults


def _lacking(writer: Writer, db: Database, year: int | None) -> str:
    """Whole bins are set aside by their counts first, so that a day's run reads few ids."""
    images, sizes = (_of_year(writer, table, year) for table in ("images", "sizes"))
    bins = db.table(f"""
        SELECT bin_id, time FROM {db.scan("bins", _of_year(writer, "bins", year))}
        LEFT JOIN (SELECT bin_id, count(*) AS sized FROM {db.scan("sizes", sizes)} GROUP BY ALL) USING (bin_id)
        WHERE images > coalesce(sized, 0)""")
    db.define(unsized=bins)
    raw, singles = (
        covering((file for file in images if file.raw), bins["time"].to_pylist()),
        [f for f in images if not f.raw],
    )
    return f"""(
        SELECT {", ".join(_KEYS)}, raw FROM (
            SELECT *, true AS raw FROM {db.scan("images", raw)} SEMI JOIN unsized USING (bin_id)
            UNION ALL SELECT *, false FROM {db.scan("images", singles)})
        ANTI JOIN {db.scan("sizes", overlapping(sizes, raw + singles))} USING (image_id))"""


def _in_tasks(chunks: Iterator[pa.Table], selection: Selection) -> Iterator[list[Row]]:
    """A raw bin is never split."""
    rows = (row for chunk in chunks for row in chunk.to_pylist() if selection.takes(row["time"], row["instrument"]))
    task: list[Row] = []
    for (raw, _), own in groupby(rows, lambda row: (row["raw"], row["bin_id" if row["raw"] else "image_id"])):
        if task and (len(task) >= _TASK_IMAGES or task[0]["raw"] != raw):
            yield task
            task = []
        task += own
    if task:
        yield task


def _measure(archive: Archive, task: list[Row]) -> tuple[list[File], list[str]]:
    from planktonray.morphometry.sizes import measure_images

    by_id, rows, sizes, faults = {row["image_id"]: row for row in task}, [], [], []
    for batch in in_batches(
        archive.read(by_id), lambda read: [] if isinstance(read[1], Exception) else [read[1]], 1024
    ):
        faults += [f"{image_id}: {error}" for image_id, error in batch if isinstance(error, Exception)]
        whole = {image_id: pixels for image_id, pixels in batch if not isinstance(pixels, Exception)}
        rows += [by_id[image_id] for image_id in whole]
        sizes.append(measure_images(list(whole.values())))
    return write_sizes(archive.store, rows_to_table("sizes", rows), np.concatenate(sizes), task[0]["raw"]), faults
