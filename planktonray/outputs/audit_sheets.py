"""An audit as a table to fill in, with its images. Neither shows the prediction, which would sway the expert."""

from typing import BinaryIO

import pyarrow as pa

from planktonray.errors import InputError
from planktonray.outputs.exports import export_folder, safe_name
from planktonray.outputs.results import replacing, write_result
from planktonray.pipeline.pixels import Archive
from planktonray.records import Location, Reject
from planktonray.sources.files.images import encode_png
from planktonray.sources.locations import exists, make_folder, os_errors, resolve
from planktonray.store.storage import Store


def write_audit_table(drawn: pa.Table, out: BinaryIO) -> None:
    write_result(drawn.append_column("label", pa.nulls(len(drawn), pa.string())).to_reader(), "csv", out)


def write_audit_folder(store: Location, drawn: pa.Table, output: Location) -> list[Reject]:
    """Returns the images that could not be read."""
    opened = Store(store)
    folder = export_folder(opened.manifest(), output)
    table = f"{folder}/{drawn['audit_id'][0]}.csv"
    if exists(table):
        raise InputError(f"{table} exists, and may hold verdicts. Give another folder.")
    fs, root = resolve(folder)
    positions = dict(zip(drawn["image_id"].to_pylist(), drawn["position"].to_pylist(), strict=True))
    unread = []
    with os_errors():
        make_folder(folder)
        for image_id, pixels in Archive(opened, opened.manifest()).read(positions):
            if isinstance(pixels, Exception):
                unread.append(Reject(image_id, "image", str(pixels)))
            else:
                fs.pipe_file(f"{root}/{positions[image_id]:05d}_{safe_name(image_id)}.png", encode_png(pixels))
    with replacing(table) as file:
        write_audit_table(drawn, file)
    return unread
