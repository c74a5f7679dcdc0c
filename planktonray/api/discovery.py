"""What needs no labels: groups, their names, and look-alikes."""

from collections.abc import Mapping
from datetime import date
from os import PathLike
from typing import Unpack

import pyarrow as pa

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import Locations, job
from planktonray.cluster.session import Cluster, ClusterOptions
from planktonray.errors import InputError, UnreadableError, require
from planktonray.features.recipes import members
from planktonray.pipeline.banks import find_bank
from planktonray.pipeline.catch_up import has_archive_vectors
from planktonray.pipeline.discovery import groups as grouping
from planktonray.pipeline.discovery.index import refresh_index
from planktonray.pipeline.discovery.naming import group_labels
from planktonray.pipeline.discovery.newcomers import compared_set
from planktonray.pipeline.discovery.similar import find_similar
from planktonray.pipeline.feature_sets import find_feature_set
from planktonray.pipeline.labels.imports import import_labels
from planktonray.pipeline.scoring.stage import score
from planktonray.pipeline.visibility import check_visible
from planktonray.records import ANOMALY, Imported, Location, Pixels, class_key
from planktonray.sources.files.images import IMAGE_SUFFIXES, MAX_BYTES, decode_organism
from planktonray.sources.locations import Reader, absolute, exists
from planktonray.sources.tables.label_files import plain_image_id
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import connect
from planktonray.store.sql.groups import group_order
from planktonray.store.sql.verdicts import GROUP_ORIGIN
from planktonray.store.sql.views import view_sql
from planktonray.store.storage import Store

_MOST_GROUPS, _MOST_EXAMPLES = 5000, 1000


def discover(
    store: Location,
    *,
    groups: int | None = None,
    of_class: str | None = None,
    split: int | None = None,
    anew: bool = False,
    features: str | None = None,
    **where: Unpack[ClusterOptions],
) -> pa.Table:
    """Group the archive's images, or those `of_class`, or `split` one group. Returns the view `groups`.

    With a bank, those that the labels cover least come first, and else the largest.
    """
    checks = {
        f"Ask for 1 to {_MOST_GROUPS:,} groups.": groups is None or 1 <= groups <= _MOST_GROUPS,
        "Splitting takes only a number of groups, of 2 or more.": split is None
        or not (of_class or anew or features or groups == 1),
    }
    require(checks)
    with job(store, where) as (writer, cluster):
        if split is None:
            name, confined_to = _compared_set(writer.manifest, features), _class_named(writer.manifest, of_class)
            if not has_archive_vectors(writer.manifest, name):
                raise InputError(f"No archive image has a {name} vector. First `planktonray extract` an archive.")
            if confined_to:
                score(writer, cluster, find_bank(writer.manifest, None))
            grouping.discover(writer, cluster, name, confined_to, groups, anew)
            refresh_index(writer, cluster, name)
        else:
            grouping.assign_groups(writer, cluster)
            grouping.split_group(writer, cluster, int(split), groups or defaults.SPLIT_INTO)
        with connect(writer.store) as db:
            return db.table(f"FROM {view_sql(db, writer.manifest, 'groups')} ORDER BY {group_order(writer.manifest)}")


def name_groups(store: Location, names: Mapping[int | str, str], **where: Unpack[ClusterOptions]) -> Imported:
    """Label a well-spread sample of each group or newcomer, by its id. Such labels only train."""
    require({"A group's name cannot be empty.": bool(names) and all(name.strip() for name in names.values())})
    with job(store, where) as (writer, cluster):
        grouping.assign_groups(writer, cluster)
        given = {str(group).strip(): name.strip() for group, name in names.items()}
        labels, origins = group_labels(writer.store, writer.manifest, given)
        return import_labels(writer, labels, GROUP_ORIGIN + ", ".join(given), origins)


def similar(
    store: Location,
    image_id: Locations,
    *,
    count: int = defaults.LOOK_ALIKES,
    since: str | date | None = None,
    until: str | date | None = None,
    features: str | None = None,
    **where: Unpack[ClusterOptions],
) -> pa.Table:
    """The images whose vectors have the highest cosine to an example's. Examples are ids or image files."""
    examples = list(dict.fromkeys(map(str, [image_id] if isinstance(image_id, str | PathLike) else image_id)))
    checks = {
        "Ask for between 1 and 100,000 look-alikes.": 1 <= count <= 100_000,
        f"Give 1 to {_MOST_EXAMPLES:,} examples.": 1 <= len(examples) <= _MOST_EXAMPLES,
    }
    require(checks)
    opened, files = Store(store), list(filter(_is_image_file, examples))
    name = _compared_set(opened.manifest(), features)
    ids = list(dict.fromkeys(plain_image_id(one) for one in examples if one not in files))
    with Cluster(**where) as cluster:
        check_visible(cluster, opened)
        period = arguments.selection(since, until, ())
        return find_similar(opened, opened.manifest(), cluster.map, name, ids, list(map(_pixels, files)), count, period)


def _is_image_file(text: str) -> bool:
    """A Dashboard's link stands for its id, and is not fetched."""
    return text.rpartition(".")[2].lower() in IMAGE_SUFFIXES and not text.startswith("http") and exists(absolute(text))


def _pixels(path: str) -> Pixels:
    try:
        return decode_organism(Reader().read(absolute(path), MAX_BYTES))
    except (UnreadableError, OSError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _compared_set(manifest: Manifest, features: str | None) -> str:
    only = next(iter(manifest.feature_sets)) if len(manifest.feature_sets) == 1 else None
    name = find_feature_set(manifest, features or compared_set(manifest) or only)
    if len(members(name)) > 1:
        raise InputError("Images are compared in one feature set, not in several fused.")
    return name


def _class_named(manifest: Manifest, text: str | None) -> str:
    if not text:
        return ""
    classes = {class_key(name): name for name in (*manifest.banks[find_bank(manifest, None)].classes, ANOMALY)}
    if class_key(text) not in classes:
        raise InputError(f"The bank has no class {text}. It has: {', '.join(classes.values())}.")
    return classes[class_key(text)]
