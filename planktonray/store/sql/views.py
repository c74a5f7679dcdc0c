"""The SQL views that users query."""

from collections.abc import Collection, Sequence
from datetime import date, timedelta

from planktonray.records import ANOMALY
from planktonray.sources.ids import parse_bin_id
from planktonray.store.manifest import File, ImportRecord, Manifest, covering
from planktonray.store.sql.concentrations import samples_sql
from planktonray.store.sql.corrections import corrected_bins, corrected_counts, corrected_images, environmental
from planktonray.store.sql.database import Database, literal, no_rows, text_table
from planktonray.store.sql.groups import group_populations_sql, groups_sql
from planktonray.store.sql.rollups import counts_sql, daily_sql
from planktonray.store.sql.units import class_table, with_micrometres
from planktonray.store.sql.verdicts import BY_GROUP, verdicts, with_verdicts
from planktonray.store.upgrade import imports_of, is_outdated

# View -> the table whose files it reads.
VIEWS = {
    "bins": "bins",
    "images": "images",
    "labels": "labels",
    "label_history": "label_history",
    "features": "features",
    "scores": "scores",
    "all_scores": "scores",
    "predictions": "predictions",
    "anomalies": "scores",
    "counts": "counts",
    "populations": "populations",
    "samples": "counts",
    "sizes": "sizes",
    "scored_sizes": "scores",
    "classes": "classes",
    "alerts": "alerts",
    "evaluations": "evaluations",
    "rejects": "rejects",
    "imports": "imports",
    "mismatches": "mismatches",
    "audit_images": "audit_images",
    "abundances": "abundances",
    "confusions": "confusions",
    "comparisons": "comparisons",
    "image_groups": "image_groups",
    "groups": "image_groups",
    "group_populations": "image_groups",
    "newcomer_images": "newcomer_images",
}
_OF_CURRENT_BANK = ("scores", "anomalies", "scored_sizes", "counts", "samples", "mismatches", "newcomer_images")
_BOOKKEEPING = {"rejects": "stamp", "audit_images": "stratum, predicted_class"}


def view_files(manifest: Manifest, view: str) -> list[File]:
    if VIEWS[view] == "image_groups":
        return [file for file in manifest.select("image_groups") if file.owner == manifest.current_grouping]
    current_only = view in _OF_CURRENT_BANK
    files = manifest.select(VIEWS[view], (manifest.current_bank or "") if current_only else None)
    return sorted(files, key=lambda file: file.year or 0)  # so that a series comes in its order


def view_sql(
    db: Database, manifest: Manifest, view: str, years: Collection[int | None] | None = None, join_verdicts: bool = True
) -> str:
    """The view over the files of these years, or of all. It names no other view."""

    if years is not None and VIEWS[view] != "image_groups":
        manifest = manifest.of_years(years)

    def scan(table: str, files: list[File]) -> str:
        return db.scan(table, [file for file in files if years is None or file.year in years])

    def scores(bank: str | None) -> str:
        rows = _corrected(db, manifest, scan("scores", manifest.select("scores", bank or "")), keep_skipped=False)
        return f"""(SELECT * EXCLUDE (estimate, probability, size_deviation, evidence, site),
                           if(verified, 1, probability) AS probability, site
                    FROM {with_verdicts(rows, verdicts(db, manifest, bank) if join_verdicts else None)})"""

    if view == "classes":
        return class_table(db, manifest)
    rows, corrections = scan(VIEWS[view], view_files(manifest, view)), db.stored(manifest, "corrections")
    match view:
        case "bins":
            return _bins(corrected_bins(rows, corrections), db.stored(manifest, "rejects"))
        case "images":
            return _corrected(db, manifest, rows, keep_skipped=True)
        case "sizes":
            return _corrected(db, manifest, with_micrometres(manifest, rows), keep_skipped=True)
        case "scored_sizes":
            return _scored_sizes(db, manifest, years, join_verdicts)
        case "predictions":
            return _corrected(db, manifest, rows, keep_skipped=False)
        case "features":
            return f"(SELECT * EXCLUDE (archive, digest) FROM {_corrected(db, manifest, rows, keep_skipped=True)})"
        case "scores":
            return scores(manifest.current_bank)
        case "all_scores":
            return f"(FROM {' UNION ALL FROM '.join(map(scores, manifest.banks or ['']))})"
        case "anomalies":
            return f"""(SELECT s.*, i.roi, i.width, i.height, i.source FROM {scores(manifest.current_bank)} s
                        JOIN {scan("images", manifest.select("images"))} i USING (image_id)
                        WHERE s.class = '{ANOMALY}')"""
        case "counts":
            counts = corrected_counts(_recounted(db, manifest) or rows, corrections)
            return f"(SELECT bin_id, time, instrument, bank, class, images, year, site FROM {counts} WHERE images > 0)"
        case "populations" if recounted := _recounted(db, manifest):
            return daily_sql(manifest, db.stored(manifest, "bins"), recounted, corrections)
        case "samples":
            bins = corrected_bins(scan("bins", manifest.select("bins")), corrections)
            counts = corrected_counts(_recounted(db, manifest) or rows, corrections)
            return samples_sql(manifest, bins, counts, db.stored(manifest, "files"))
        case "labels":
            return f"(SELECT *, {BY_GROUP} AS by_group FROM {rows})"
        case "image_groups" | "groups" | "group_populations":
            return _group_view(db, manifest, view, rows)
        case "imports":
            return _imports(imports_of(db.store, manifest))
    return f"(SELECT * EXCLUDE ({_BOOKKEEPING[view]}) FROM {rows})" if view in _BOOKKEEPING else rows


def _scored_sizes(db: Database, manifest: Manifest, years: Collection[int | None] | None, join_verdicts: bool) -> str:
    """Joined a year at a time, since DuckDB fails to spill a join of hundreds of millions of rows."""
    held = [file.year for file in view_files(manifest, "scores") if years is None or file.year in years]
    joins = (
        f"""SELECT s.*, z.* EXCLUDE (image_id, bin_id, time, year, instrument, site)
            FROM {view_sql(db, manifest, "scores", one, join_verdicts)} s
            JOIN {view_sql(db, manifest, "sizes", one)} z USING (image_id)"""
        for one in [[year] for year in dict.fromkeys(held)] or [[]]
    )
    return f"({' UNION ALL '.join(joins)})"


def _group_view(db: Database, manifest: Manifest, view: str, rows: str) -> str:
    members = grouped = _corrected(db, manifest, rows, keep_skipped=False)
    scores = view_sql(db, manifest, "scores")
    if confined_to := manifest.current_grouping:
        members = f"(FROM {grouped} SEMI JOIN (FROM {scores} WHERE class = {literal(confined_to)}) USING (image_id))"
    if view == "image_groups":
        return f"(SELECT * EXCLUDE (raw, file) FROM {members})"
    bins = corrected_bins(db.stored(manifest, "bins"), db.stored(manifest, "corrections"))
    populations = group_populations_sql(members, grouped, bins)
    return groups_sql(members, populations, scores, db.stored(manifest, "labels")) if view == "groups" else populations


def _corrected(db: Database, manifest: Manifest, rows: str, keep_skipped: bool) -> str:
    corrections = manifest.select("corrections")
    return (
        corrected_images(rows, db.scan("corrections", corrections), keep_skipped)
        if corrections
        else f"(SELECT *, instrument AS site FROM {rows})"
    )


def _bins(bins: str, rejects: str) -> str:
    """A stored bin whose files are now damaged shows as failed. It keeps the rows of the copy that was whole."""
    return f"""(
        SELECT b.* EXCLUDE (hdr_source, adc_source, stamp, digest) REPLACE (
            if(fault IS NULL OR status = 'skipped', status, 'failed') AS status,
            if(status = 'skipped', reason, coalesce(fault, reason)) AS reason)
        FROM {bins} b LEFT JOIN (SELECT bin_id, min(reason) AS fault FROM {rejects} WHERE kind = 'bin' GROUP BY ALL)
        USING (bin_id))"""


def _recounted(db: Database, manifest: Manifest) -> str | None:
    """Counts straight from the scores, for a store whose own are of an earlier format."""
    if not is_outdated(manifest) or not manifest.current_bank:
        return None
    parts = [files for raw in (True, False) if (files := manifest.select("scores", manifest.current_bank, raw))]
    return (
        counts_sql(db, manifest, parts, verdicts(db, manifest, manifest.current_bank)) if parts else no_rows("counts")
    )


def _imports(records: dict[str, ImportRecord]) -> str:
    names = ("kind", "source", "time", "rows")
    columns = {
        f'"{name}"': [getattr(one, name) and str(getattr(one, name)) for one in records.values()] for name in names
    }
    texts = text_table({"import_id": records, **columns})
    return f'(SELECT * REPLACE (time::TIMESTAMP AS time, "rows"::BIGINT AS "rows") FROM {texts})'


def define_views(db: Database, manifest: Manifest, *views: str) -> None:
    db.define(**{view: view_sql(db, manifest, view) for view in views})


def files_between(
    db: Database, manifest: Manifest, files: Sequence[File], first: date, last: date
) -> tuple[list[File], str]:
    """Those that can hold images of these days and the days between, and the condition that picks the images."""
    start, end = first.isoformat(), (last + timedelta(days=1)).isoformat()
    within, moved_in = f"time >= '{start}' AND time < '{end}'", []

    def reaches(file: File) -> bool:
        return start <= (file.last or "") and (file.first or "") < end

    if corrections := [file for file in manifest.select("corrections") if reaches(file)]:
        moved_in = db.table(f"SELECT bin_id FROM {db.scan('corrections', corrections)} WHERE {within}")[0].to_pylist()
    holding = set(covering(files, (found.time for text in moved_in if (found := parse_bin_id(text)))))
    return [file for file in files if file in holding or reaches(file)], within


def scores_between(db: Database, manifest: Manifest, bank: str, first: date, last: date) -> str:
    files, within = files_between(db, manifest, manifest.select("scores", bank), first, last)
    return f"(FROM {judged_scores(db, manifest, bank, files)} WHERE {within})"


def judged_scores(db: Database, manifest: Manifest, bank: str, files: Sequence[File]) -> str:
    """Every stored column of these score files, with corrections and verdicts. Only of environmental samples."""
    manifest = manifest.of_years({file.year for file in files})
    water = environmental(db.scan("scores", files), db.stored(manifest, "corrections"))
    rows = _corrected(db, manifest, water, keep_skipped=False)
    return with_verdicts(rows, verdicts(db, manifest, bank))
