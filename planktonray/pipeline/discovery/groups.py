"""The discover stage: group the archive's images, and keep `image_groups` up to date."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from planktonray import defaults
from planktonray.cluster.session import Cluster
from planktonray.errors import InputError
from planktonray.grouping.groups import ANCHORS, IMAGES_PER_GROUP, Groups, as_points, favouring_rare, no_groups
from planktonray.log import log
from planktonray.pipeline.discovery.packs import Packing, refresh_packs
from planktonray.pipeline.vectors import filing_times, find_vectors, image_sizes, matrix
from planktonray.records import Array
from planktonray.store.manifest import File, GroupingRecord, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.sql.corrections import without_skipped
from planktonray.store.sql.database import connect, literal
from planktonray.store.sql.views import define_views
from planktonray.store.storage import Store
from planktonray.store.writer import Writer

_SAMPLE_VALUES, _SPLIT_IMAGES = 2**27, 5000


def discover(writer: Writer, cluster: Cluster, feature_set: str, of_class: str, count: int | None, anew: bool) -> None:
    """Groups that exist are kept, unless other features or another number are asked for. "" is for all classes."""
    record = writer.manifest.groupings.get(of_class)
    fits = record and record.feature_set == feature_set and count in (None, record.asked)
    if anew or not fits or not writer.manifest.select("groupings", of_class):
        _fit(writer, cluster, feature_set, of_class, count)
    writer.update(current_grouping=of_class)
    refresh_groups(writer, cluster, eager=True)


def refresh_groups(writer: Writer, cluster: Cluster, eager: bool = False) -> None:
    """New images join their groups. Forms that fit none get further groups, once the archive has doubled."""
    if (name := writer.manifest.current_grouping) is None:
        return
    record = writer.manifest.groupings[name]
    if writer.manifest.rows("features", record.feature_set) > record.vectors * (1 if eager else 2):
        _grow(writer, cluster, name)
    assign_groups(writer, cluster)


def assign_groups(writer: Writer, cluster: Cluster) -> None:
    if (name := writer.manifest.current_grouping) is not None:
        record = writer.manifest.groupings[name]
        _note_vectors(writer, name, min(record.vectors, writer.manifest.rows("features", record.feature_set)))
        shared = writer.store, writer.manifest.only("images"), load_groups(writer.store, writer.manifest, name)
        packing = Packing("image_groups", name, record.feature_set, _assign, shared)
        refresh_packs(writer, cluster, packing, "Grouping")


def split_group(writer: Writer, cluster: Cluster, group_id: int, count: int) -> None:
    if (name := writer.manifest.current_grouping) is None:
        raise InputError("The store has no groups yet. `planktonray discover` makes them.")
    groups, feature_set = load_groups(writer.store, writer.manifest, name), writer.manifest.groupings[name].feature_set
    x, sizes = _sample(writer, cluster, feature_set, f"FROM image_groups WHERE group_id = {group_id}", _SPLIT_IMAGES)
    if len(x) < 2:
        raise InputError(f"There is no group {group_id} of two images or more. The `groups` view lists them.")
    points = as_points(groups.metric, x, sizes)
    _publish(writer, name, groups.with_groups(points, count, writer.manifest.last_group_id + 1, group_id))
    assign_groups(writer, cluster)


def load_groups(store: Store, manifest: Manifest, name: str) -> Groups:
    return Groups.from_bytes(store.read_blob(manifest.select("groupings", name)[0]))


def forget_groupings(writer: Writer, names: set[str]) -> None:
    manifest = writer.manifest
    writer.swap([file for file in manifest.only("groupings", "image_groups").files if file.owner in names], [])
    writer.update(groupings={name: record for name, record in manifest.groupings.items() if name not in names})
    if manifest.current_grouping in names:
        writer.update(current_grouping=None)


def _candidates(of_class: str) -> str:
    return f"FROM scores WHERE class = {literal(of_class)}" if of_class else "FROM archive"


def _sample(writer: Writer, cluster: Cluster, feature_set: str, rows: str, count: int) -> tuple[Array, Array]:
    """Vectors and sizes, in random order."""
    store, manifest = writer.store, writer.manifest
    count = min(count, _SAMPLE_VALUES // manifest.width(feature_set))
    with connect(store) as db:
        define_views(db, manifest, "scores", "image_groups")
        vectors = without_skipped(db.stored(manifest, "features", feature_set), db.stored(manifest, "corrections"))
        db.define(archive=f"(FROM {vectors} WHERE archive)")
        drawn = db.table(f"SELECT image_id, time FROM ({rows}) ORDER BY md5(image_id) LIMIT {count}")
    ids, times = drawn["image_id"], filing_times(drawn)
    x, found = find_vectors(store, manifest, [feature_set], ids, times, cluster.map)
    return x[found], image_sizes(store, manifest, ids, times)[found]


def _fit(writer: Writer, cluster: Cluster, feature_set: str, of_class: str, count: int | None) -> None:
    x, sizes = _sample(writer, cluster, feature_set, _candidates(of_class), 3 * ANCHORS)
    if not len(x):
        wanted_images = f"counted as {of_class}" if of_class else "in the store"
        raise InputError(f"No archive image is {wanted_images}, so there is nothing to group.")
    groups = no_groups(x, sizes)
    points = favouring_rare(as_points(groups.metric, x, sizes), ANCHORS)
    wanted = count or max(1, min(defaults.GROUPS, len(points) // IMAGES_PER_GROUP))
    record = GroupingRecord(feature_set, wanted, 0, writer.manifest.rows("features", feature_set))
    writer.update(groupings=writer.manifest.groupings | {of_class: record})
    _publish(writer, of_class, groups.with_groups(points, wanted, writer.manifest.last_group_id + 1))


def _grow(writer: Writer, cluster: Cluster, name: str) -> None:
    record, groups = writer.manifest.groupings[name], load_groups(writer.store, writer.manifest, name)
    x, sizes = _sample(writer, cluster, record.feature_set, _candidates(name), ANCHORS)
    _note_vectors(writer, name, writer.manifest.rows("features", record.feature_set))
    points = as_points(groups.metric, x, sizes)
    points = points[groups.are_unlike(points)] if len(points) else points
    # One image in twenty is unlike by chance.
    if count := min(defaults.GROUPS // 4, max(0, len(points) - len(x) // 10) // IMAGES_PER_GROUP):
        _publish(writer, name, groups.with_groups(points[: ANCHORS // 4], count, writer.manifest.last_group_id + 1))


def _note_vectors(writer: Writer, name: str, vectors: int) -> None:
    groupings = writer.manifest.groupings
    writer.update(groupings=groupings | {name: replace(groupings[name], vectors=vectors)})


def _publish(writer: Writer, name: str, groups: Groups) -> None:
    record = replace(writer.manifest.groupings[name], groups=groups.count)
    writer.put_blob("groupings", name, groups.to_bytes())
    writer.swap(writer.manifest.select("image_groups", name), [])
    writer.update(groupings=writer.manifest.groupings | {name: record}, last_group_id=int(groups.ids.max()))
    log.info(f"There are {groups.count:,} groups.")


def _assign(shared: tuple[Store, Manifest, Groups], file: File) -> Iterator[pa.Table]:
    store, manifest, groups = shared
    schema = SCHEMAS["image_groups"]
    for rows in store.chunks(file):
        if len(rows := rows.filter(rows["archive"])):
            sizes = image_sizes(store, manifest, rows["image_id"], rows["time"].unique().to_pylist())
            ids, typicality = groups.assign(as_points(groups.metric, matrix(rows), sizes))
            columns = [*rows.select(schema.names[:5]).columns, ids, typicality.round(3), np.full(len(rows), file.raw)]
            yield pa.table(columns, schema.names[:-1])
