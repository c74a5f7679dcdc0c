"""Naming a group, or a newcomer's episode, which labels a sample of its images."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from planktonray import defaults
from planktonray.errors import InputError
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import connect
from planktonray.store.sql.verdicts import GROUP_ORIGIN
from planktonray.store.sql.views import view_sql
from planktonray.store.storage import Store

_MEMBERS = 400  # of each group, to choose among
_TYPICAL_SHARE = 0.75  # the rest holds most strays


def group_labels(store: Store, manifest: Manifest, names: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Each image's label and origin, by a group's id or an alert's. Naming one again relabels the same images too."""
    numbers = [int(group) for group in names if group.isdecimal() and len(group) < 10]
    members = _of_newcomers(store, manifest, names) | (_of_groups(store, manifest, numbers) if numbers else {})
    if absent := [group for group in names if group not in members]:
        raise InputError(f"There is no group or newcomer {absent[0]}. The views `groups` and `alerts` list them.")
    origins = {image_id: GROUP_ORIGIN + group for group, ids in members.items() for image_id in _spread(ids)}
    for row in store.read_all(manifest, "labels", columns=["image_id", "origin"]).to_pylist():
        if not row["origin"].startswith(GROUP_ORIGIN):
            origins.pop(row["image_id"], None)
        elif row["origin"].removeprefix(GROUP_ORIGIN) in names:
            origins.setdefault(row["image_id"], row["origin"])
    return {image_id: names[origin.removeprefix(GROUP_ORIGIN)] for image_id, origin in origins.items()}, origins


def _spread(ids: list[str]) -> list[str]:
    """At even steps from the most typical image on."""
    typical = int(_TYPICAL_SHARE * len(ids)) + 1
    count = min(typical, defaults.LABELS_PER_GROUP)
    return [ids[step * typical // count] for step in range(count)]


def _of_groups(store: Store, manifest: Manifest, numbers: list[int]) -> dict[str, list[str]]:
    with connect(store) as db:
        rows = db.rows(f"""
            SELECT group_id,
                   list_reverse_sort(arg_min({{'t': typicality, 'id': image_id}}, md5(image_id), {_MEMBERS})) AS members
            FROM {view_sql(db, manifest, "image_groups")}
            WHERE group_id IN ({", ".join(map(str, numbers))}) GROUP BY ALL""")
    return {str(row["group_id"]): [member["id"] for member in row["members"]] for row in rows}


def _of_newcomers(store: Store, manifest: Manifest, alert_ids: Collection[str]) -> dict[str, list[str]]:
    """Their images are stored with the most distinct first."""
    members = defaultdict(list)
    for row in store.read_all(manifest, "newcomer_images").to_pylist():
        if row["alert_id"] in alert_ids:
            members[row["alert_id"]].append(row["image_id"])
    return members
