"""Per-bin counts and daily populations. Every commit brings them in step with the scores and the verdicts."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from planktonray.sources.ids import parse_bin_id
from planktonray.store.manifest import File, Manifest, covering, overlapping
from planktonray.store.sql.concentrations import populations_sql
from planktonray.store.sql.corrections import FILED_YEAR, corrected_bins, corrected_counts, environmental, year_moves
from planktonray.store.sql.database import Database, connect, literal
from planktonray.store.sql.units import carbon_sql, with_micrometres
from planktonray.store.sql.verdicts import BY_GROUP, PREDICTED, verdicts, with_verdicts
from planktonray.store.storage import Store

_FILES_AT_ONCE = 50


def counts_sql(db: Database, manifest: Manifest, parts: Sequence[Sequence[File]], given: str) -> str:
    """Rows of `counts` from score files. The files of each part are all raw, or none is."""
    scores = " UNION ALL ".join(
        f"SELECT *, {files[0].raw} AS raw, {literal(files[0].part)} AS part FROM {db.scan('scores', files)}"
        for files in parts
    )
    sizes = overlapping(manifest.select("sizes"), [file for files in parts for file in files])
    volumes = with_micrometres(manifest, db.scan("sizes", sizes if manifest.options.get("scales") else []))
    own = "name = pairs.class"
    return f"""(
        WITH pairs AS (
            -- Else every single file with a time of its own would be a row.
            SELECT bin_id, if(raw, time, date_trunc('day', time)) AS time, instrument, bank, raw, part,
                   class, {PREDICTED} AS prediction, count(*) AS n, count_if(verified) AS n_verified,
                   count_if(estimate IS NULL) AS n_unadjusted, count(biovolume_um3) AS n_sized,
                   sum(biovolume_um3) AS um3, sum({carbon_sql(manifest)}) AS pg
            FROM {with_verdicts(f"({scores})", given)}
            LEFT JOIN (SELECT image_id, biovolume_um3 FROM {volumes}) USING (image_id) GROUP BY ALL)
        SELECT bin_id, time, instrument, bank, name AS class, sum(if({own}, n, 0))::BIGINT AS images,
               sum(if(name = prediction, n, 0))::BIGINT AS predicted, sum(if({own}, n_verified, 0))::BIGINT AS verified,
               sum(if(name = prediction, n_unadjusted, 0))::BIGINT AS unadjusted, raw, part,
               sum(if({own}, n_sized, 0))::BIGINT AS sized, sum(um3) FILTER ({own}) AS biovolume_um3,
               sum(pg) FILTER ({own}) AS carbon_pg
        FROM pairs, unnest(list_distinct([pairs.class, prediction])) AS names(name) GROUP BY ALL)"""


def daily_sql(manifest: Manifest, bins: str, counts: str, corrections: str, year: int | None = None) -> str:
    """Rows of `populations`, from stored bins and counts."""
    within = f"WHERE year = {year}" if year else ""
    counts = corrected_counts(environmental(counts, corrections), corrections)
    return populations_sql(
        manifest, f"(FROM {corrected_bins(bins, corrections)} {within})", f"(FROM {counts} {within})"
    )


def moved_years(db: Database, manifest: Manifest) -> list[tuple[int, int]]:
    """Pairs of the year under which some bin is filed, and the year of its corrected time."""
    files = [
        file
        for file in manifest.select("corrections")
        if file.first and not file.first[:4] == str(file.last)[:4] == str(file.year)
    ]
    moves = db.rows(f"FROM {year_moves(db.scan('corrections', files))}") if files else []
    return [(row["filed"], row["year"]) for row in moves]


def for_year(manifest: Manifest, moves: Collection[tuple[int, int]], year: int) -> Manifest:
    """With only the files that can hold rows of this year, once times are corrected."""
    return manifest.of_years({year, *(filed for filed, target in moves if target == year)})


def refresh_rollups(store: Store, before: Manifest, after: Manifest) -> tuple[list[File], list[File]]:
    """The rollup files to remove from `after`, and those to add."""
    changed = set(before.files) ^ set(after.files)
    tables, switched = {file.table for file in changed}, before.current_bank != after.current_bank
    if not (switched or tables & {"scores", "labels", "bins", "corrections", "sizes"}):
        return [], []
    with connect(store) as db:
        stale = {file for file in changed if file.table == "scores"}
        stale |= {*overlapping(after.select("scores"), [file for file in changed if file.table == "sizes"])}
        if after.current_bank and (switched or "labels" in tables):
            stale |= _with_other_verdicts(db, before, after)
        old, new = _counts(db, after, stale)
        after = replace(after, files=(*(set(after.files) - set(old)), *new))
        inputs = after.files if switched else (*changed, *old, *new)
        years = {file.year for file in inputs if file.table in ("bins", "counts", "populations")}
        years |= _corrected_years(db, before, after) if "corrections" in tables else set()
        moves = moved_years(db, after)
        years |= {year for filed, year in moves if filed in years}
        old += [file for file in after.select("populations") if file.year in years]
        for year in filter(None, years) if after.current_bank else ():
            new += _populations(db, for_year(after, moves, year), year)
    return old, new


def _corrected_years(db: Database, before: Manifest, after: Manifest) -> set[int | None]:
    old, new = ({*one.select("corrections")} for one in (before, after))
    was, now = (f"FROM {db.scan('corrections', list(files))}" for files in (old - new, new - old))
    changed = f"({was} EXCEPT {now}) UNION ALL ({now} EXCEPT {was})"
    return set(
        db.table(f"SELECT DISTINCT unnest([{FILED_YEAR}, year(time)]) AS year FROM ({changed})")["year"].to_pylist()
    )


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
            db.table(
                f"FROM {counts_sql(db, manifest, parts[at : at + _FILES_AT_ONCE], str(given[bank]))} ORDER BY ALL",
                "counts",
            )
            for at in range(0, len(parts), _FILES_AT_ONCE)
        ]
        old += previous
        new += db.store.write("counts", [kept, *fresh], owner=bank, year=year)
    return old, new


def _populations(db: Database, manifest: Manifest, year: int) -> list[File]:
    counts = db.scan("counts", [file for file in manifest.select("counts", manifest.current_bank) if file.year])
    rows = daily_sql(manifest, db.stored(manifest, "bins"), counts, db.stored(manifest, "corrections"), year)
    return db.store.write("populations", [db.table(f"FROM {rows}", "populations")], year=year)
