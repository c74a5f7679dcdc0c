"""Naming a group, or a newcomer's episode, which labels a sample of its images."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from planktonray import defaults
from planktonray.cluster.session import Cluster
from planktonray.errors import InputError
from planktonray.grouping.groups import spread_sample
from planktonray.pipeline.discovery.groups import members_of
from planktonray.pipeline.labels.imports import import_labels
from planktonray.records import Imported
from planktonray.store.sql.verdicts import GROUP_ORIGIN
from planktonray.store.writer import Writer

_MEMBERS = 400  # of each group, to choose among


def name_groups(writer: Writer, cluster: Cluster, names: Mapping[str, str]) -> Imported:
    """By a group's id or an alert's, as one import. Naming one again relabels the same images too."""
    numbers = [int(group) for group in names if group.isdecimal() and len(group) < 10]
    samples = _of_newcomers(writer, names) | (_of_groups(writer, cluster, numbers) if numbers else {})
    if absent := [group for group in names if group not in samples]:
        raise InputError(f"There is no group or newcomer {absent[0]}. The views `groups` and `alerts` list them.")
    origins = {image_id: GROUP_ORIGIN + group for group, ids in samples.items() for image_id in ids}
    for row in writer.read("labels", columns=["image_id", "origin"]).to_pylist():
        if not row["origin"].startswith(GROUP_ORIGIN):
            origins.pop(row["image_id"], None)
        elif row["origin"].removeprefix(GROUP_ORIGIN) in names:
            origins.setdefault(row["image_id"], row["origin"])
    labels = {image_id: names[origin.removeprefix(GROUP_ORIGIN)] for image_id, origin in origins.items()}
    return import_labels(writer, labels, GROUP_ORIGIN + ", ".join(names), origins)


def _of_groups(writer: Writer, cluster: Cluster, numbers: list[int]) -> dict[str, list[str]]:
    _, rows, points = members_of(writer, cluster, numbers, _MEMBERS)
    groups, samples = rows["group_id"].to_numpy(), {}
    for number in np.unique(groups):
        own = np.flatnonzero(groups == number)
        samples[str(number)] = (
            rows["image_id"].take(own[spread_sample(points[own], defaults.LABELS_PER_GROUP)]).to_pylist()
        )
    return samples


def _of_newcomers(writer: Writer, alert_ids: Collection[str]) -> dict[str, list[str]]:
    """Their images are stored with the most distinct first."""
    members = defaultdict(list)
    for row in writer.read("newcomer_images").to_pylist():
        if row["alert_id"] in alert_ids:
            members[row["alert_id"]].append(row["image_id"])
    return {
        name: ids[: len(ids) * 3 // 4 + 1 : len(ids) // defaults.LABELS_PER_GROUP + 1] for name, ids in members.items()
    }
