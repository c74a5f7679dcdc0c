"""The SQL views that users query."""

from collections.abc import Collection
from datetime import date, timedelta

from planktonray.sources.ids import parse_bin_id
from planktonray.store.corrections import corrected_bins, corrected_counts, corrected_images
from planktonray.store.database import Database
from planktonray.store.manifest import File, Manifest, covering

# View -> the table whose files it reads.
VIEWS = {
    "bins": "bins",
    "images": "images",
    "labels": "labels",
    "label_history": "label_history",
    "features": "features",
    "scores": "scores",
    "all_scores": "scores",
    "anomalies": "scores",
    "counts": "counts",
    "populations": "populations",
    "alerts": "alerts",
    "evaluations": "evaluations",
    "rejects": "rejects",
}
_BOOKKEEPING = {"features": "archive, digest", "rejects": "stamp", "alerts": "announced"}


def view_files(manifest: Manifest, view: str) -> list[File]:
    current_only = view in ("scores", "anomalies", "counts")
    return manifest.select(VIEWS[view], (manifest.current_bank or "") if current_only else None)


def view_sql(db: Database, manifest: Manifest, view: str, years: Collection[int | None] | None = None) -> str:
    """The view over the files of these years, or of all. It names no other view."""
    rows = db.scan(VIEWS[view], [file for file in view_files(manifest, view) if years is None or file.year in years])
    corrections = manifest.select("corrections")
    corrected = db.scan("corrections", corrections)
    if view == "bins":
        return f"(SELECT * EXCLUDE (hdr_source, adc_source, stamp, digest) FROM {corrected_bins(rows, corrected)})"
    if corrections and VIEWS[view] in ("images", "features", "scores"):
        rows = corrected_images(rows, corrected, keep_skipped=VIEWS[view] != "scores")
    if view == "counts":
        return f"(SELECT * EXCLUDE (raw) FROM {corrected_counts(rows, corrected)})"
    if view in _BOOKKEEPING:
        return f"(SELECT * EXCLUDE ({_BOOKKEEPING[view]}) FROM {rows})"
    if view == "anomalies":
        images = db.scan("images", [file for file in manifest.select("images") if years is None or file.year in years])
        return f"""(SELECT s.*, i.roi, i.width, i.height, i.source
                    FROM {rows} s JOIN {images} i USING (image_id) WHERE s.is_anomaly)"""
    return rows


def define_views(db: Database, manifest: Manifest, *views: str) -> None:
    db.define(**{view: view_sql(db, manifest, view) for view in views})


def scores_between(db: Database, manifest: Manifest, bank: str, first: date, last: date) -> str:
    """A bank's scores on these days and those between, reading no other files."""
    start, end = first.isoformat(), (last + timedelta(days=1)).isoformat()
    files, corrections = manifest.select("scores", bank), manifest.select("corrections")
    corrected = db.scan("corrections", corrections)
    within = f"time >= '{start}' AND time < '{end}'"
    moved_in = db.table(f"SELECT bin_id FROM {corrected} WHERE {within}")["bin_id"].to_pylist() if corrections else []
    holding = set(covering(files, (found.time for text in moved_in if (found := parse_bin_id(text)))))
    rows = db.scan("scores", [f for f in files if f in holding or (start <= (f.last or "") and (f.first or "") < end)])
    return f"(FROM {corrected_images(rows, corrected, keep_skipped=False) if corrections else rows} WHERE {within})"
