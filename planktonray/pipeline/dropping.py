"""Taking images out of the store, with their vectors, sizes and scores."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from planktonray.pipeline.vectors import time_in
from planktonray.store.manifest import File, covering
from planktonray.store.writer import Writer, among


def derived_files(writer: Writer, raw: bool, feature_set: str | None = None) -> list[File]:
    """The vector files of one set or of all, and the scores made from them. With all come the sizes."""
    manifest = writer.manifest
    banks = {name for name, bank in manifest.banks.items() if feature_set in (None, manifest.leader(bank.feature_set))}
    scores = [file for file in manifest.select("scores", raw=raw) if file.owner in banks]
    return (
        manifest.select("features", feature_set, raw)
        + scores
        + ([] if feature_set else manifest.select("sizes", raw=raw))
    )


def drop_files(writer: Writer, image_ids: Collection[str]) -> None:
    """Images that were read one by one."""
    if len(image_ids):
        writer.drop(
            [*writer.manifest.select("images", raw=False), *derived_files(writer, False)], "image_id", image_ids
        )
        writer.unsettle_images()


def stop_counting(writer: Writer, image_ids: Collection[str]) -> None:
    """Such images that are no part of an archive any more. A labelled one keeps its vectors."""
    labels = writer.read("labels", columns=["image_id"])["image_id"]
    labelled = set(labels.filter(among(labels, image_ids)).to_pylist())

    def outside_archive(rows: pa.Table, named: Any) -> pa.Table:
        column = rows.schema.get_field_index("archive")
        return rows.set_column(column, "archive", pc.and_not(rows["archive"], named))

    drop_files(writer, set(image_ids) - labelled)
    writer.drop(writer.manifest.select("scores", raw=False), "image_id", labelled)
    writer.rewrite(writer.manifest.select("features", raw=False), "image_id", labelled, outside_archive)


def drop_rois(writer: Writer, bin_ids: Collection[str]) -> None:
    """All that came from these raw bins, but for their rows in `bins`."""
    if not bin_ids:
        return
    times = list(map(time_in, bin_ids))
    images = covering(writer.manifest.select("images", raw=True), times)
    if picked := covering(writer.manifest.select("features", raw=False), times):  # labelled ROIs, for further sets
        rois = writer.store.read("images", images, ["image_id", "bin_id"])
        writer.drop(picked, "image_id", rois.filter(among(rois["bin_id"], bin_ids))["image_id"].combine_chunks())
    writer.drop([*images, *covering(derived_files(writer, raw=True), times)], "bin_id", bin_ids)
    writer.unsettle_images()
