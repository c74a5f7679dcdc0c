"""All that is known of one image."""

import numpy as np
import pyarrow as pa

from planktonray.arrays import unit_rows
from planktonray.detectors.bank import Bank
from planktonray.errors import InputError
from planktonray.pages.gallery import define_verdicts
from planktonray.pages.state import ServerState, Snapshot
from planktonray.pipeline.banks import load_bank
from planktonray.pipeline.discovery.newcomers import compared_set
from planktonray.pipeline.discovery.similar import find_similar
from planktonray.pipeline.request import Selection
from planktonray.pipeline.vectors import bank_vectors, files_holding
from planktonray.records import Row, serial_map
from planktonray.sources.ids import parse_name
from planktonray.store.sql.corrections import corrected_images
from planktonray.store.sql.database import connect, literal
from planktonray.store.sql.units import scale_sql, with_micrometres

_CLASSES, _EXAMPLES, _LOOK_ALIKES = 3, 6, 24
_BAR_LENGTHS = np.outer(10 ** np.arange(5), (1, 2, 5)).ravel()


def facts(snapshot: Snapshot, image_id: str) -> Row:
    manifest, named = snapshot.manifest, parse_name(image_id)
    # The bin lets DuckDB pass over most row groups.
    own = f"image_id = {literal(image_id)}" + (
        f" AND bin_id = {literal(named.bin.text)}" if named.bin and named.roi else ""
    )
    with connect(snapshot.store) as db:
        define_verdicts(db, snapshot)
        images, sizes = (
            f"(FROM {db.scan(table, files_holding(manifest, table, None, [image_id]))} WHERE {own})"
            for table in ("images", "sizes")
        )
        scaled = f"(SELECT *, {scale_sql(manifest)} AS scale FROM {images})"
        rows = db.rows(f"""
            SELECT i.*, verdict, length_um, biovolume_um3
            FROM {corrected_images(scaled, db.stored(manifest, "corrections"), True)} i
            LEFT JOIN said USING (image_id) LEFT JOIN {with_micrometres(manifest, sizes)} USING (image_id)""")
    if not rows:
        raise InputError(f"The store has no image {image_id}.")
    scale = rows[0]["scale"] or 1
    length = int(_BAR_LENGTHS[max(0, np.searchsorted(_BAR_LENGTHS, rows[0]["width"] / scale / 2) - 1)])
    return rows[0] | {
        "bar": f"{length} {'µm' if rows[0]['scale'] else 'px'}",
        "bar_share": length * scale / rows[0]["width"],
    }


def likeliest(state: ServerState, snapshot: Snapshot, image: Row) -> list[Row]:
    """Each class with its labelled images that are most like this one."""
    store, manifest = snapshot.store, snapshot.manifest
    if not (name := manifest.current_bank) or not (files := tuple(manifest.select("banks", name))):
        return []
    bank: Bank = state.remembered("bank", files, lambda: load_bank(store, manifest, name))
    x, found = bank_vectors(store, manifest, name, pa.table({"image_id": [image["image_id"]], "time": [image["time"]]}))
    if not found.all() or not (space := bank.space):
        return []
    prediction = bank.predict(x, np.array([[image["width"], image["height"]]], np.float32))
    logs = prediction.log_probabilities
    closest = np.argsort(-unit_rows(space.vectors) @ unit_rows(space.transform(x))[0])
    return [
        {
            "class": bank.model.classes[index],
            "probability": None if logs is None else float(np.exp(logs[0, index])),
            "examples": [space.ids[row] for row in closest[space.classes[closest] == index][:_EXAMPLES]],
        }
        for index in bank.ranked(prediction)[0, :_CLASSES]
    ]


def look_alikes(snapshot: Snapshot, image_id: str) -> list[Row]:
    if not (name := compared_set(snapshot.manifest)):
        return []
    found = find_similar(snapshot.store, snapshot.manifest, serial_map, name, [image_id], [], _LOOK_ALIKES, Selection())
    return found.to_pylist()
