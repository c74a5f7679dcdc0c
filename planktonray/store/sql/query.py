"""Running a user's SELECT, read-only, over just the files that it needs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa

from planktonray.errors import InputError
from planktonray.log import log
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database, connect, is_damage
from planktonray.store.sql.rollups import moved_years
from planktonray.store.sql.units import units_advice
from planktonray.store.sql.views import VIEWS, view_files, view_sql
from planktonray.store.storage import Store

_TIME_COLUMN = {"populations": "day", "mismatches": "day"}
_LEAST_MB, _MB_A_THREAD = 1200, 250
_WITH_VERDICTS = ("scores", "all_scores", "scored_sizes")


@contextmanager
def select(store: Store, manifest: Manifest, sql: str) -> Iterator[pa.RecordBatchReader]:
    with connect(store, memory_limit=None) as db:
        try:
            # DuckDB's own confinement still lets COPY overwrite a file of the store.
            statements = db.connection.extract_statements(sql)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise InputError("Give exactly one SELECT statement. (A PIVOT needs its values listed with IN.)")
            wanted = r"carbon_ug" if manifest.options.get("scales") else r"carbon_ug|_um3?\b|um3_per"
            if re.search(wanted, sql, re.IGNORECASE) and (advice := units_advice(manifest)):
                log.warning(advice)
            everything = re.search(r"\b(show|information_schema|duckdb_\w+)\b", sql, re.IGNORECASE)
            named = [view for view in VIEWS if everything or re.search(rf"\b{view}\b", sql, re.IGNORECASE)]
            years, join_verdicts = ({}, True) if everything else _needs(db, manifest, named, sql)
            db.define(**{view: view_sql(db, manifest, view, years.get(view), join_verdicts) for view in named})
            yield _within_memory(db, sql)
        except duckdb.InterruptException, duckdb.OutOfMemoryException:
            raise
        except duckdb.CatalogException as error:
            raise InputError(f"{error}\nThe views are: {', '.join(VIEWS)}.") from None
        except duckdb.Error as error:
            if is_damage(error):
                raise
            raise InputError(str(error)) from None


def _within_memory(db: Database, sql: str) -> pa.RecordBatchReader:
    """Large joins spill to disk. A query that still needs more gets twice as much, up to what the machine has."""
    limit = max(_LEAST_MB, _MB_A_THREAD * db.value("SELECT current_setting('threads')"))
    most = db.value("SELECT parse_formatted_bytes(current_setting('memory_limit'))") / 10**6
    while limit < most:
        db.execute(f"SET memory_limit = '{limit}MB'")
        try:
            with suppress(duckdb.OutOfMemoryException):
                return db.connection.sql(sql).to_arrow_reader(65536)
        finally:  # once rows have gone out, it is too late to start again
            db.connection.cursor().execute("RESET memory_limit")
        limit *= 2
    return db.connection.sql(sql).to_arrow_reader(65536)


def require_column(selection: pa.RecordBatchReader, name: str) -> None:
    if name not in selection.schema.names:
        raise InputError(f"The query must select a column named {name}.")


def _needs(db: Database, manifest: Manifest, views: list[str], sql: str) -> tuple[dict[str, set[int | None]], bool]:
    """Ask DuckDB's optimiser which years the query can touch, and whether it reads verdicts, without opening a file.

    Each view is first defined as a union of empty stand-ins, one for each year, behind that year's
    bounds. The optimiser removes those that contradict the query's filters, and the columns that it does not use.
    """
    stored = {view: {file.year for file in view_files(manifest, view)} for view in views}
    if "samples" in stored:  # a year may hold only empty bins
        stored["samples"] |= {file.year for file in manifest.select("bins")}
    moves = moved_years(db, manifest)
    stored = {view: years | {year for _, year in moves if any(years)} for view, years in stored.items()}
    if all(len(years) < 2 for years in stored.values()) and not set(views) & set(_WITH_VERDICTS):
        return {}, True
    for view, years in stored.items():
        db.define(**{view: _stand_in(db, view, years)})
    db.execute("SET disabled_optimizers = 'statistics_propagation'")  # it would notice that they are empty
    plan = db.connection.execute(f"EXPLAIN (FORMAT json) {sql}").fetchall()[0][1]
    db.execute("RESET disabled_optimizers")
    years_read = {
        view: {year for year in years if year is None or f"stand_in_{view}_{year}" in plan}
        for view, years in stored.items()
        if years
    }
    for years in years_read.values():  # a bin's corrected time need not lie in its file's year
        years |= {filed for filed, year in moves if year in years}
    return years_read, "anomalies" in views or "stand_in_verdict" in plan


def _stand_in(db: Database, view: str, years: set[int | None]) -> str:
    table, time = f"stand_in_{view}", _TIME_COLUMN.get(view, "time")
    hidden, shown = "*", "*"
    if view in _WITH_VERDICTS:  # under names that the plan cannot hold by chance
        aliases = {name: f"stand_in_verdict_{name}" for name in ("class", "verified", "probability")}
        hidden = f"* RENAME ({', '.join(f'{name} AS {alias}' for name, alias in aliases.items())})"
        shown = f"* RENAME ({', '.join(f'{alias} AS {name}' for name, alias in aliases.items())})"
    db.execute(f"CREATE TABLE {table} AS SELECT {hidden} FROM {view_sql(db, Manifest(), view)}")
    branches = [f"FROM {table}"]
    for year in filter(None, years):
        db.execute(f"CREATE TABLE {table}_{year} AS FROM {table}")
        bounds = f"{time} >= '{year}-01-01' AND {time} < '{year + 1}-01-01'"
        same_year = "" if view in _TIME_COLUMN else f" AND year = {year}"
        branches.append(f"FROM {table}_{year} WHERE {bounds}{same_year}")
        if same_year:  # an image may have a year and no time
            branches.append(f"SELECT * REPLACE (NULL::TIMESTAMP AS time) FROM {table}_{year} WHERE year = {year}")
    return f"(SELECT {shown} FROM ({' UNION ALL '.join(branches)}))"
