"""Naming a group, or a newcomer's episode, which labels a sample of its images."""

import numpy as np

from planktonray import defaults
from planktonray.cluster.session import Cluster
from planktonray.errors import InputError
from planktonray.grouping.groups import spread_sample
from planktonray.pipeline.discovery.groups import members_of
from planktonray.pipeline.labels.imports import import_labels
from planktonray.records import Imported
from planktonray.store.sql.database import connect
from planktonray.store.sql.verdicts import BY_GROUP, GROUP_ORIGIN
from planktonray.store.writer import Writer


def name_group(writer: Writer, cluster: Cluster, group: str, name: str) -> Imported:
    """`group` is a group's id or an alert's. Naming it again relabels the same images."""
    if group.isdecimal() and len(group) < 10:
        _, ids, points = members_of(writer, cluster, "image_groups", f"group_id = {int(group)}")
        ids = np.array(ids)[spread_sample(points, defaults.LABELS_PER_GROUP)].tolist() if ids else []
    else:
        rows = writer.read("newcomer_images").to_pylist()
        ids = [row["image_id"] for row in rows if row["alert_id"] == group]
        ids = ids[: len(ids) * 3 // 4 + 1][:: len(ids) // defaults.LABELS_PER_GROUP + 1]  # the most distinct come first
    if not ids:
        raise InputError(f"There is no group or newcomer {group}. The views `groups` and `alerts` list them.")
    origin = GROUP_ORIGIN + group
    with connect(writer.store) as db:
        db.define_stored(writer.manifest, "labels")
        earlier = db.table("SELECT image_id FROM labels WHERE origin = $origin", origin=origin)["image_id"].to_pylist()
        own = set(db.table(f"SELECT image_id FROM labels WHERE NOT {BY_GROUP}")["image_id"].to_pylist())
    return import_labels(writer, {image_id: name for image_id in (*earlier, *ids) if image_id not in own}, origin)
