"""An episode's images in groups of look-alikes, each beside labelled examples of its nearest class."""

import base64
import io
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from PIL import Image

from planktonray.arrays import unit_rows
from planktonray.grouping.look_alikes import look_alike_groups
from planktonray.pipeline.alerts.evidence import episode_images
from planktonray.pipeline.alerts.rows import Alert
from planktonray.pipeline.banks import load_space
from planktonray.pipeline.pixels import Archive
from planktonray.pipeline.vectors import scored_vectors
from planktonray.records import Pixels
from planktonray.sources.files.images import decode_image
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database
from planktonray.store.sql.views import scores_between
from planktonray.store.writer import among

_FULL_EPISODES, _FULL_IMAGES = 20, 120  # the first episodes get full sheets
_BRIEF_EPISODES, _BRIEF_IMAGES = 200, 12  # which keeps ten years small enough to mail
_EXEMPLARS, _THUMBNAIL = 6, (160, 96)


@dataclass(frozen=True)
class Picture:
    url: str
    width: int  # of the image itself
    height: int


@dataclass(frozen=True)
class Sheet:
    ids: list[str]
    alike: bool  # False for the leftovers
    nearest_class: str | None
    exemplars: list[str]


def sheets_for(db: Database, manifest: Manifest, bank: str, episodes: Sequence[Alert]) -> dict[str, list[Sheet]]:
    """By alert id. `episodes` are the most urgent first."""
    if not bank:
        return {one["alert_id"]: [Sheet(one["examples"], True, None, [])] for one in episodes[:_BRIEF_EPISODES]}
    space, record = load_space(db.store, manifest, bank), manifest.banks[bank]
    chosen = {}
    for number, episode in enumerate(episodes[:_BRIEF_EPISODES]):
        full = number < _FULL_EPISODES
        ids = episode["examples"] + (
            episode_images(db, manifest, episode, _FULL_IMAGES) if full and episode["kind"] != "group" else []
        )
        db.define(
            during=scores_between(db, manifest, bank, episode["starts"], episode["ends"]),
            shown=pa.table(
                {"image_id": pa.array(list(dict.fromkeys(ids))[: _FULL_IMAGES if full else _BRIEF_IMAGES], pa.string())}
            ),
        )
        chosen[episode["alert_id"]] = db.table(
            "SELECT image_id, time, nearest_class FROM shown LEFT JOIN during USING (image_id) ORDER BY ALL"
        )
    if not chosen:
        return {}
    every = pa.concat_tables(chosen.values()).group_by("image_id").aggregate([("time", "min")])
    vectors = space.transform(scored_vectors(db.store, manifest, bank, every.rename_columns({"time_min": "time"})))
    position = {image_id: index for index, image_id in enumerate(every["image_id"].to_pylist())}
    exemplars, sheets = unit_rows(space.vectors), dict[str, list[Sheet]]()
    about = {one["alert_id"]: one["class"] for one in episodes if one["class"] in record.classes}
    for alert_id, rows in chosen.items():
        ids, classes = rows["image_id"].to_pylist(), rows["nearest_class"].to_pylist()
        own = vectors[[position[image_id] for image_id in ids]]
        groups, sheets[alert_id] = look_alike_groups(own), []
        for group in filter(len, groups):
            closeness = exemplars @ unit_rows(own[group]).mean(0)
            votes = Counter(filter(None, (about.get(alert_id) or classes[index] for index in group)))
            nearest = record.classes.index(votes.most_common(1)[0][0]) if votes else space.classes[closeness.argmax()]
            best = [index for index in np.argsort(-closeness) if space.classes[index] == nearest][:_EXEMPLARS]
            sheet = Sheet(
                [ids[index] for index in group],
                group is not groups[-1],
                record.classes[nearest],
                [space.ids[i] for i in best],
            )
            sheets[alert_id].append(sheet)
    return sheets


def thumbnails(
    archive: Archive, ids: Collection[str], box: tuple[int, int] = _THUMBNAIL, quality: int = 75
) -> tuple[dict[str, Picture], list[Exception]]:
    pictures, errors = {}, []
    for image_id, pixels in kept_or_read(archive, ids):
        if isinstance(pixels, Exception):
            errors.append(pixels)
            continue
        image, buffer = Image.fromarray(pixels), io.BytesIO()
        image.thumbnail(box)
        image.save(buffer, "JPEG", quality=quality)
        url = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
        pictures[image_id] = Picture(url, pixels.shape[1], pixels.shape[0])
    return pictures, errors


def kept_or_read(archive: Archive, ids: Collection[str]) -> Iterator[tuple[str, Pixels | Exception]]:
    """From the store's own copies, and else from the archive."""
    store, left = archive.store, set(ids)
    for file in archive.manifest.select("alert_examples"):
        if left & set(store.read("alert_examples", [file], ["image_id"])["image_id"].to_pylist()):
            for rows in store.chunks(file):
                for row in rows.filter(among(rows["image_id"], left)).to_pylist():
                    left.discard(row["image_id"])
                    yield row["image_id"], decode_image(row["png"])
    yield from archive.read(left) if left else ()
