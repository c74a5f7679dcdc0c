"""Per-bin counts and daily populations. Every commit brings them in step with the scores."""

from collections import defaultdict
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from planktonray.records import ANOMALY
from planktonray.store.corrections import corrected_bins, corrected_counts
from planktonray.store.database import connect
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.storage import Store

_POPULATIONS = """
    WITH counted AS (
        SELECT c.time::DATE AS day, c.instrument, c.class, sum(c.images) AS images,
               -- Single files are no full sample of their bin, so its volume does not apply to them.
               sum(c.images) FILTER (c.raw AND b.ml_analyzed IS NOT NULL) AS measured
        FROM counts c LEFT JOIN bins b USING (bin_id) WHERE c.year = $year GROUP BY ALL
    ), volumes AS (
        SELECT time::DATE AS day, instrument, sum(ml_analyzed::DECIMAL(24, 12))::DOUBLE AS ml FROM bins
        WHERE year = $year
          AND (status = 'empty' OR status = 'done' AND bin_id IN (SELECT bin_id FROM counts WHERE raw))
        GROUP BY ALL
    ), sampled AS (
        SELECT day, instrument, sum(images) AS total, max(ml) AS ml
        FROM (FROM counted UNION ALL BY NAME FROM volumes) GROUP BY ALL HAVING total > 0 OR max(ml) > 0
    )
    SELECT s.day, s.instrument, k.class, coalesce(c.images, 0)::BIGINT AS images, s.ml AS ml_analyzed,
           coalesce(c.measured, 0) / s.ml AS per_ml, coalesce(c.images, 0) / s.total AS fraction
    FROM sampled s CROSS JOIN (SELECT unnest($classes) AS class) k
    LEFT JOIN counted c ON c.day = s.day AND c.instrument IS NOT DISTINCT FROM s.instrument AND c.class = k.class
    ORDER BY ALL
"""


def refresh_rollups(store: Store, before: Manifest, after: Manifest) -> tuple[list[File], list[File]]:
    """The rollup files to remove from `after`, and those to add."""
    changed = set(before.files) ^ set(after.files)
    old, new = _counts(store, after, [file for file in changed if file.table == "scores"])
    after = replace(after, files=(*(set(after.files) - set(old)), *new))
    years = {file.year for file in (*changed, *old, *new) if file.table in ("bins", "counts")}
    corrected = any(file.table == "corrections" for file in (*before.files, *after.files))
    # A corrected time can move a bin into any year.
    everything = before.current_bank != after.current_bank or (
        corrected and (bool(years) or any(file.table == "corrections" for file in changed))
    )
    if after.current_bank and (everything or years):
        old += [file for file in after.select("populations") if everything or file.year in years]
        new += _populations(store, after, after.current_bank, None if everything else years)
    return old, new


def _counts(store: Store, manifest: Manifest, changed: list[File]) -> tuple[list[File], list[File]]:
    groups = defaultdict(list)
    for file in changed:
        groups[file.owner, file.year].append(file)
    live = set(manifest.select("scores"))
    old, new = [], []
    for (bank, year), files in groups.items():
        previous = [file for file in manifest.select("counts", bank) if file.year == year]
        kept = store.read("counts", previous).filter(~pc.field("part").isin([file.part for file in files]))
        fresh = (_count(store, file) for file in files if file in live)
        old += previous
        new += store.write("counts", [kept, *fresh], owner=bank, year=year)
    return old, new


def _count(store: Store, file: File) -> pa.Table:
    scores = store.read("scores", [file], ["bin_id", "time", "instrument", "bank", "nearest_class", "is_anomaly"])
    keys = {name: scores[name] for name in ("bin_id", "time", "instrument", "bank")}
    keys["class"] = pc.if_else(scores["is_anomaly"], ANOMALY, scores["nearest_class"])
    if not file.raw:  # else every file with a time of its own would be a row
        keys["time"] = pc.floor_temporal(scores["time"], unit="day")
    counts = pa.table(keys).group_by(list(keys), use_threads=False).aggregate([([], "count_all")])
    counts = counts.rename_columns({"count_all": "images"})
    for name in ("raw", "part"):
        counts = counts.append_column(name, pa.repeat(getattr(file, name), len(counts)))
    return counts.cast(SCHEMAS["counts"])


def _populations(store: Store, manifest: Manifest, bank: str, years: set[int | None] | None) -> list[File]:
    classes = [*manifest.banks[bank].classes, ANOMALY]
    corrections = manifest.select("corrections")
    inputs = {"bins": manifest.select("bins"), "counts": manifest.select("counts", bank)}
    if years is None:
        years = {file.year for files in inputs.values() for file in files}
        years |= {time.year for time in store.read("corrections", corrections)["time"].to_pylist() if time}
    written = []
    with connect(store) as db:
        for year in filter(None, years):
            bins, counts = (
                db.scan(table, [file for file in files if corrections or file.year == year])
                for table, files in inputs.items()
            )
            corrected = db.scan("corrections", corrections)
            db.define(bins=corrected_bins(bins, corrected), counts=corrected_counts(counts, corrected))
            rows = db.table(_POPULATIONS, "populations", year=year, classes=classes)
            written += store.write("populations", [rows], year=year)
    return written
