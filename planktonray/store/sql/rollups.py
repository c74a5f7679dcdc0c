"""Per-bin counts and daily populations. Every commit brings them in step with the scores and the verdicts."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from planktonray.records import ANOMALY
from planktonray.sources.ids import parse_bin_id
from planktonray.store.manifest import File, Manifest, covering
from planktonray.store.sql.corrections import corrected_bins, corrected_counts
from planktonray.store.sql.database import Database, connect, literal, text_table
from planktonray.store.sql.verdicts import BY_GROUP, PREDICTED, verdicts, with_verdicts
from planktonray.store.storage import Store

_FILES_AT_ONCE = 50


def counts_sql(db: Database, parts: Sequence[Sequence[File]], given: str) -> str:
    """Rows of `counts` from score files. The files of each part are all raw, or none is."""
    scores = " UNION ALL ".join(
        f"SELECT *, {files[0].raw} AS raw, {literal(files[0].part)} AS part FROM {db.scan('scores', files)}"
        for files in parts
    )
    return f"""(
        WITH pairs AS (
            -- Else every single file with a time of its own would be a row.
            SELECT bin_id, if(raw, time, date_trunc('day', time)) AS time, instrument, bank, raw, part,
                   class, {PREDICTED} AS prediction, count(*) AS n, count_if(verified) AS n_verified,
                   count_if(estimate IS NULL) AS n_unadjusted
            FROM {with_verdicts(f"({scores})", given)} GROUP BY ALL)
        SELECT bin_id, time, instrument, bank, name AS class, sum(if(name = pairs.class, n, 0))::BIGINT AS images,
               sum(if(name = prediction, n, 0))::BIGINT AS predicted,
               sum(if(name = pairs.class, n_verified, 0))::BIGINT AS verified,
               sum(if(name = prediction, n_unadjusted, 0))::BIGINT AS unadjusted, raw, part
        FROM pairs, unnest(list_distinct([pairs.class, prediction])) AS names(name) GROUP BY ALL)"""


def populations_sql(bins: str, counts: str, classes: Sequence[str]) -> str:
    """From corrected bins and counts. A class that only verdicts name has no zeros, since nothing looks for it."""
    return f"""(
        WITH counted AS (
            SELECT c.time::DATE AS day, c.instrument, c.class, sum(c.images) AS images, sum(c.predicted) AS predicted,
                   -- Single files are no full sample of their bin, so its volume does not apply to them.
                   sum(c.images) FILTER (c.raw AND b.ml_analyzed IS NOT NULL) AS measured
            FROM {counts} c LEFT JOIN {bins} b USING (bin_id) WHERE c.time IS NOT NULL GROUP BY ALL
        ), volumes AS (
            SELECT time::DATE AS day, instrument, sum(ml_analyzed::DECIMAL(24, 12))::DOUBLE AS ml FROM {bins}
            WHERE status = 'empty' OR status = 'done' AND bin_id IN (SELECT bin_id FROM {counts} WHERE raw)
            GROUP BY ALL
        ), sampled AS (
            SELECT day, instrument, sum(images) AS total, max(ml) AS ml
            FROM (FROM counted UNION ALL BY NAME FROM volumes) GROUP BY ALL HAVING total > 0 OR max(ml) > 0
        ), cells AS (
            SELECT day, instrument, class FROM sampled, {text_table({"class": [*classes, ANOMALY]})}
            UNION SELECT day, instrument, class FROM counted
        )
        SELECT k.day, k.instrument, k.class, coalesce(c.images, 0)::BIGINT AS images, s.ml AS ml_analyzed,
               coalesce(c.measured, 0) / s.ml AS per_ml, coalesce(c.images, 0) / s.total AS fraction,
               coalesce(c.predicted, 0)::BIGINT AS predicted
        FROM cells k JOIN sampled s ON s.day = k.day AND s.instrument IS NOT DISTINCT FROM k.instrument
        LEFT JOIN counted c ON c.day = k.day AND c.instrument IS NOT DISTINCT FROM k.instrument AND c.class = k.class
        ORDER BY ALL)"""


def refresh_rollups(store: Store, before: Manifest, after: Manifest) -> tuple[list[File], list[File]]:
    """The rollup files to remove from `after`, and those to add."""
    changed = set(before.files) ^ set(after.files)
    tables, switched = {file.table for file in changed}, before.current_bank != after.current_bank
    if not (switched or tables & {"scores", "labels", "bins", "corrections"}):
        return [], []
    with connect(store) as db:
        stale = {file for file in changed if file.table == "scores"}
        if after.current_bank and (switched or "labels" in tables):
            stale |= _with_other_verdicts(db, before, after)
        old, new = _counts(db, after, stale)
        after = replace(after, files=(*(set(after.files) - set(old)), *new))
        years = {file.year for file in (*changed, *old, *new) if file.table in ("bins", "counts")}
        # A corrected time can move a bin into any year.
        everything = switched or "corrections" in tables or bool(years and after.select("corrections"))
        old += [file for file in after.select("populations") if everything or file.year in years]
        if after.current_bank:
            new += _populations(db, after, after.current_bank, None if everything else years)
    return old, new


def _with_other_verdicts(db: Database, before: Manifest, after: Manifest) -> set[File]:
    """The current bank's score files whose verdicts may have changed. Other banks catch up when they become current."""
    files = after.select("scores", after.current_bank)
    was, now = (
        f"SELECT image_id, label, bin_id, {BY_GROUP} FROM {db.stored(one, 'labels')}" for one in (before, after)
    )
    if before.current_bank == after.current_bank:
        touched, parts = f"({was} EXCEPT {now}) UNION ALL ({now} EXCEPT {was})", set()
    else:
        counts = db.stored(after, "counts", after.current_bank)
        touched, parts = (
            now,
            set(db.table(f"SELECT DISTINCT part FROM {counts} WHERE verified > 0")["part"].to_pylist()),
        )
    bins = db.table(f"SELECT DISTINCT bin_id FROM ({touched})")["bin_id"].to_pylist()
    times = [found.time for text in bins if text and (found := parse_bin_id(text))]
    return {*covering(files, [None, *times] if bins else []), *(file for file in files if file.part in parts)}


def _counts(db: Database, manifest: Manifest, stale: Collection[File]) -> tuple[list[File], list[File]]:
    groups = defaultdict(list)
    for file in stale:
        groups[file.owner, file.year].append(file)
    live = set(manifest.select("scores"))
    given = {bank: db.create(f"FROM {verdicts(db, manifest, bank)}") for bank in {bank for bank, _ in groups}}
    old, new = [], []
    for (bank, year), files in groups.items():
        previous = [file for file in manifest.select("counts", bank) if file.year == year]
        kept = db.store.read("counts", previous).filter(~pc.field("part").isin([file.part for file in files]))
        parts = [[file] for file in files if file in live]
        fresh = [
            db.table(f"FROM {counts_sql(db, parts[at : at + _FILES_AT_ONCE], str(given[bank]))} ORDER BY ALL", "counts")
            for at in range(0, len(parts), _FILES_AT_ONCE)
        ]
        old += previous
        new += db.store.write("counts", [kept, *fresh], owner=bank, year=year)
    return old, new


def _populations(db: Database, manifest: Manifest, bank: str, years: set[int | None] | None) -> list[File]:
    corrections = manifest.select("corrections")
    corrected = db.scan("corrections", corrections)
    inputs = {"bins": manifest.select("bins"), "counts": manifest.select("counts", bank)}
    if years is None:
        years = {file.year for files in inputs.values() for file in files}
        years |= set(db.table(f"SELECT DISTINCT year(time) AS year FROM {corrected}")["year"].to_pylist())
    written = []
    for year in filter(None, years):
        bins, counts = (
            db.scan(table, [file for file in files if corrections or file.year == year])
            for table, files in inputs.items()
        )
        bins = f"(FROM {corrected_bins(bins, corrected)} WHERE year = {year})"
        counts = f"(FROM {corrected_counts(counts, corrected)} WHERE year = {year})"
        rows = db.table(f"FROM {populations_sql(bins, counts, manifest.banks[bank].classes)}", "populations")
        written += db.store.write("populations", [rows], year=year)
    return written
