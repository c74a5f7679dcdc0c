"""What a store holds and what failed."""

from collections import Counter
from dataclasses import asdict
from typing import TypedDict

from planktonray.records import Row
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import connect
from planktonray.store.sql.views import define_views
from planktonray.store.storage import Store

_SHOWN_FAILURES = 20


class Status(TypedDict):
    store: str
    files: int
    bytes: int
    sources: dict[str, list[str]]
    bins: dict[str, int]  # by status
    images: int
    labels: int
    classes: int
    feature_sets: dict[str, Row]
    banks: dict[str, Row]
    current_bank: str | None
    alerts: int
    alert_rules: Row  # the rate rule's settings and the watch list, once any has been given
    mismatches: list[Row]  # classes that have won images plainly unlike their labelled ones
    failed: int
    warnings: int
    failures: list[Row]  # the first few


def summarise(store: Store, manifest: Manifest) -> Status:
    with connect(store) as db:
        define_views(db, manifest, "bins", "labels", "rejects", "mismatches")
        mismatches = db.rows("""
            SELECT class, count(*) AS days, sum(images)::BIGINT AS images, arg_max(reason, images) AS reason
            FROM mismatches GROUP BY class ORDER BY images DESC, class""")
        bins = {row["status"]: row["n"] for row in db.rows("SELECT status, count(*) AS n FROM bins GROUP BY ALL")}
        classes = db.value("SELECT count(DISTINCT label) FROM labels")
        rejects = Counter(
            {row["failed"]: row["n"] for row in db.rows("SELECT failed, count(*) AS n FROM rejects GROUP BY ALL")}
        )
        failures = db.rows(f"SELECT source, reason FROM rejects WHERE failed ORDER BY source LIMIT {_SHOWN_FAILURES}")
    return {
        "store": store.location,
        "files": len(manifest.files),
        "bytes": sum(file.bytes for file in manifest.files),
        "sources": manifest.sources,
        "bins": {status: bins.get(status, 0) for status in ("done", "empty", "skipped", "failed")},
        "images": manifest.rows("images"),
        "labels": manifest.rows("labels"),
        "classes": classes,
        "feature_sets": {
            name: asdict(entry) | {"vectors": manifest.rows("features", name)}
            for name, entry in manifest.feature_sets.items()
        },
        "banks": {
            name: asdict(entry) | {"scored": manifest.rows("scores", name)} for name, entry in manifest.banks.items()
        },
        "current_bank": manifest.current_bank,
        "alerts": manifest.rows("alerts", manifest.current_bank),
        "alert_rules": manifest.options.get("alerts", {}),
        "mismatches": mismatches,
        "failed": rejects[True],
        "warnings": rejects[False],
        "failures": failures,
    }


def rejects(store: Store, manifest: Manifest, count: int = 200) -> list[Row]:
    order = [("failed", "descending"), ("source", "ascending")]
    return store.read_all(manifest, "rejects").sort_by(order)[:count].to_pylist()
