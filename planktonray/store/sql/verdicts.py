"""What experts have said of archive images, which outranks every prediction."""

from collections.abc import Collection, Mapping

from planktonray.records import ANOMALY, UNCLASSIFIED, class_key
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database, text_table
from planktonray.store.storage import Store

PREDICTED = f"if(is_anomaly, '{ANOMALY}', nearest_class)"  # of a row of scores
GROUP_ORIGIN = "group "  # starts the origin of a label that was made by naming a group, and is no verdict
BY_GROUP = f"starts_with(origin, '{GROUP_ORIGIN}')"


def label_names(store: Store, manifest: Manifest) -> list[str]:
    return sorted(store.read_all(manifest, "labels", columns=["label"])["label"].unique().to_pylist())


def class_names(
    labels: Collection[str], renames: Mapping[str, str | None], preferred: Collection[str] = ()
) -> dict[str, str | None]:
    """Each label's class under a label map, or None if it is ignored. Names with one `class_key` are one class."""
    renames = {class_key(old): new for old, new in renames.items()}
    mapped = {label: renames.get(class_key(label), label) for label in labels}
    unchanged = [label for label in labels if class_key(label) not in renames]
    spelling: dict[str, str] = {}
    for name in (*preferred, *unchanged, *sorted(filter(None, mapped.values()))):
        spelling.setdefault(class_key(name), name)
    return {label: name and spelling[class_key(name)] for label, name in mapped.items()}


def verdicts(db: Database, manifest: Manifest, bank: str | None) -> str:
    """SQL for image_id and verdict: each label under the bank's name for it, or its own if the bank ignores it."""
    record = manifest.banks.get(bank or "")
    renames, classes = (record.settings.get("label_map", {}), record.classes) if record else ({}, [])
    names = class_names(label_names(db.store, manifest), renames, classes) if renames else {}
    return f"""(SELECT image_id, coalesce(name, label) AS verdict FROM {db.stored(manifest, "labels")}
                LEFT JOIN {text_table({"label": names, "name": names.values()})} USING (label)
                WHERE NOT {BY_GROUP})"""


def with_verdicts(scores: str, given: str | None) -> str:
    """Adds `class` and `verified`. With nothing `given` it spares the join."""
    joined = (
        f"{scores} s LEFT JOIN {given} USING (image_id)" if given else f"{scores} s, (SELECT NULL::VARCHAR AS verdict)"
    )
    best = f"coalesce(verdict, estimate, {PREDICTED})"
    return f"(SELECT s.*, {best} AS class, verdict IS NOT NULL AS verified FROM {joined})"


def undecided(db: Database, manifest: Manifest) -> str:
    """SQL for the ids of the images that an expert has seen and could not name."""
    return f"""(SELECT image_id FROM {db.stored(manifest, "label_imports")} WHERE NOT {BY_GROUP}
                GROUP BY ALL HAVING lower(arg_max(label, recorded)) = '{UNCLASSIFIED}')"""
