"""What the pages say of groups, classes and audits."""

import pyarrow as pa

from planktonray.detectors.sample import FEWEST_TRAINING_IMAGES
from planktonray.outputs.charts import groups_as_classes
from planktonray.pages.state import ServerState, Snapshot
from planktonray.pipeline.audits.results import with_verdicts
from planktonray.records import ANOMALY, Row
from planktonray.store.manifest import File, Manifest
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.verdicts import class_names, label_names
from planktonray.store.sql.views import define_views, view_files, view_sql

ENOUGH_LABELS = 30
_EXAMPLES = 16


def group_inputs(manifest: Manifest) -> tuple[File, ...]:
    confined = manifest.only("scores", "labels").files if manifest.current_grouping else ()
    return (*view_files(manifest, "image_groups"), *manifest.only("bins", "corrections").files, *confined)


def groups(state: ServerState, manifest: Manifest) -> list[Row]:
    """The largest first. Unlike the view, this joins no scores."""

    def make() -> list[Row]:
        with connect(state.store) as db:
            return db.rows(f"""
                SELECT group_id, count(*) AS images, min(time)::DATE AS first, max(time)::DATE AS last,
                       arg_max(image_id, typicality, {_EXAMPLES}) AS examples
                FROM {view_sql(db, manifest, "image_groups")} GROUP BY ALL ORDER BY images DESC, group_id""")

    return state.remembered("groups", group_inputs(manifest), make)


def group_populations(state: ServerState, manifest: Manifest) -> pa.Table:
    def make() -> pa.Table:
        with connect(state.store) as db:
            return db.table(f"FROM {groups_as_classes(view_sql(db, manifest, 'group_populations'))}")

    return state.remembered("group populations", group_inputs(manifest), make)


def classes(db: Database, snapshot: Snapshot) -> list[Row]:
    """Those with the fewest labels first, each with its `advice`."""
    manifest = snapshot.manifest
    known = manifest.banks[manifest.current_bank].classes if manifest.current_bank else []
    names = class_names(label_names(snapshot.store, manifest), manifest.options.get("label_map", {}), known)
    define_views(db, manifest, "labels", "populations", "mismatches")
    db.define(names=pa.table({"label": pa.array(names, pa.string()), "class": pa.array(names.values(), pa.string())}))
    rows = db.rows(f"""
        SELECT class, coalesce(labels, 0) AS labels, coalesce(training, 0) AS training,
               coalesce(by_group, 0) AS by_group, images, class IN (SELECT class FROM mismatches) AS mismatched
        FROM (SELECT class, count(*) AS labels, count(*) FILTER (split = 'train') AS training,
                     count(*) FILTER (by_group) AS by_group FROM labels JOIN names USING (label) GROUP BY ALL)
        FULL JOIN (SELECT class, sum(images)::BIGINT AS images FROM populations GROUP BY ALL) USING (class)
        WHERE class <> '{ANOMALY}' ORDER BY labels, class""")
    return sorted((row | {"advice": _advice(row, known)} for row in rows), key=lambda row: not row["advice"])


def _advice(row: Row, known: list[str]) -> str | None:
    if row["training"] < FEWEST_TRAINING_IMAGES:
        return "Needs more labels: too few to train on"
    if row["mismatched"]:
        return "Needs labels from this archive: it wins images unlike its own"
    if row["labels"] < ENOUGH_LABELS:
        return f"Needs more labels: {ENOUGH_LABELS - row['labels']} more would reach {ENOUGH_LABELS}"
    if row["by_group"] == row["labels"]:
        return "Needs verdicts: labels from groups cannot test it"
    return None if row["class"] in known else "Not in the bank until you retrain"


def audit_images(db: Database, snapshot: Snapshot, name: str) -> list[Row]:
    """In the working order, and without their predictions."""
    rows = with_verdicts(db, snapshot.manifest, name, [])
    return [
        {
            "image_id": row["image_id"],
            "predicted": None,
            "verdict": snapshot.new_verdicts.get(row["image_id"], row["verdict"]),
        }
        for row in rows
    ]
