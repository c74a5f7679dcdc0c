"""Taking corrected times and volumes, skip flags and sites into the store."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from planktonray.errors import InputError
from planktonray.pipeline.imports import note_import, record_import
from planktonray.records import Imported
from planktonray.sources.tables.metadata import Correction
from planktonray.store.manifest import File, Manifest
from planktonray.store.schemas import SAMPLE_FACTS, SCHEMAS, records_to_table
from planktonray.store.settled import digest_of
from planktonray.store.sql.corrections import FILED_YEAR, is_possible, repeats_dashboard
from planktonray.store.sql.database import Database, connect
from planktonray.store.writer import Writer, among, by_year

_KEPT = ", ".join(
    f'coalesce(new."{name}", old."{name}") AS "{name}"'
    for name in ("time", "ml_analyzed", "skip", "latitude", "longitude", "depth", *SAMPLE_FACTS, "tags")
)
# A volume in the Dashboard's export may only repeat its own figure, and the one beneath it then stands.
_LAID_OVER = f"""
    SELECT bin_id, {_KEPT}, CASE
        WHEN new.ml_analyzed IS NULL THEN earlier
        WHEN exported THEN [new.ml_analyzed] || list_filter(coalesce(earlier, []), lambda ml: ml <> new.ml_analyzed)
        ELSE [new.ml_analyzed] END AS volumes
    FROM (SELECT *, coalesce(volumes, if(ml_analyzed IS NULL, NULL, [ml_analyzed])) AS earlier FROM beneath) old
    FULL JOIN given new USING (bin_id) ORDER BY bin_id
"""


def import_corrections(writer: Writer, corrections: Sequence[Correction], source: str) -> Imported:
    given = records_to_table("metadata_imports", corrections)
    with connect(writer.store) as db:
        db.define(spelt=given)
        near = writer.manifest.of_years(db.table(f"SELECT DISTINCT {FILED_YEAR} FROM spelt")[0].to_pylist())
        db.define_stored(near, "bins")
        db.define_stored(writer.manifest, "corrections")
        after = _lay_over(db, writer.store.read_all(near, "corrections"), given, "corrections")
        _check_volumes(db, corrections, source)
        db.define(after=after)
        changed = db.value("SELECT count(*) FROM (FROM after EXCEPT FROM beneath)")
        waiting = db.value("SELECT count(*) FROM given ANTI JOIN bins USING (bin_id)")
        _put(writer, db, near.select("corrections"), after)
    import_id = record_import(writer, "metadata", source, given, digest_of(list(corrections)), changed)
    return Imported(len(corrections), changed, waiting, import_id)


def follow_dashboard(writer: Writer, corrections: Sequence[Correction], place: str) -> None:
    """A Dashboard is one import that is kept up to date, so the user's later imports go on outranking it."""
    name = dashboard_import(writer.manifest, place) or writer.manifest.new_name("import", writer.manifest.imports)
    given, before = records_to_table("metadata_imports", corrections), writer.read("metadata_imports", name)
    rows = pa.concat_tables([before.filter(pc.invert(among(before["bin_id"], given["bin_id"]))), given]).sort_by(
        "bin_id"
    )
    if not rows.equals(before):
        writer.put("metadata_imports", rows, name)
        note_import(writer, name, "metadata", place, len(rows), place)
        rebuild_corrections(writer)


def dashboard_import(manifest: Manifest, place: str) -> str | None:
    return next((name for name, one in manifest.imports.items() if one.digest == place), None)


def rebuild_corrections(writer: Writer) -> None:
    """From the imports that the store still has."""
    rows = SCHEMAS["corrections"].empty_table()
    with connect(writer.store) as db:
        for name, record in writer.manifest.imports.items():
            if record.kind == "metadata":
                rows = _lay_over(db, rows, writer.read("metadata_imports", name), "beneath")
        _put(writer, db, writer.manifest.select("corrections"), rows)


def _put(writer: Writer, db: Database, old: Sequence[File], rows: pa.Table) -> None:
    """In the place of `old`, under the years in their bins' ids. A year that is the same keeps its file."""
    db.define(filed=rows)
    years = dict(by_year(db.table(f"SELECT *, {FILED_YEAR} AS year FROM filed")))
    for year in {*years, *(file.year for file in old)}:
        files = [file for file in old if file.year == year]
        own = years[year].drop_columns("year").cast(rows.schema) if year in years else rows[:0]
        if not own.equals(writer.store.read("corrections", files)):
            writer.swap(files, writer.store.write("corrections", [own], year=year))


def _lay_over(db: Database, beneath: pa.Table, given: pa.Table, spellings: str) -> pa.Table:
    """A site keeps the spelling that it has in the table `spellings`."""
    db.define(beneath=beneath, spelt=given)
    db.define(sites=f"(SELECT lower(site) AS plain, min(site) AS known FROM {spellings} GROUP BY ALL)")
    respelt = "spelt.* REPLACE (coalesce(known, site) AS site)"
    db.define(given=f"(SELECT {respelt} FROM spelt LEFT JOIN sites ON plain = lower(site))")
    return db.table(_LAID_OVER, "corrections")


def _check_volumes(db: Database, corrections: Sequence[Correction], source: str) -> None:
    """The Dashboard's own figure can be absurd. For a bin that has not arrived, its export gets that benefit."""
    wrong = db.rows(f"""
        SELECT g.bin_id FROM given g LEFT JOIN bins b USING (bin_id)
        WHERE NOT {is_possible("g.ml_analyzed")} AND NOT {repeats_dashboard("g.ml_analyzed")}
          AND NOT (exported AND b.ml_dashboard IS NULL)""")
    ids = {row["bin_id"] for row in wrong}
    if first := next((one for one in corrections if one.bin_id in ids), None):
        raise InputError(
            f"{source}, line {first.line}: ml_analyzed {first.ml_analyzed:g} is more than the syringe holds. "
            "Give it in mL."
        )
