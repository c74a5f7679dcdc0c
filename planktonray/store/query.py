"""Running a user's SELECT, read-only, over just the files that it needs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from planktonray.errors import InputError
from planktonray.store.database import Database, connect
from planktonray.store.manifest import Manifest
from planktonray.store.storage import Store
from planktonray.store.views import VIEWS, view_files, view_sql

_TIME_COLUMN = {"populations": "day"}


@contextmanager
def select(store: Store, sql: str) -> Iterator[pa.RecordBatchReader]:
    manifest = store.manifest()
    with connect(store, memory_limit=None) as db:
        try:
            # DuckDB's own confinement still lets COPY overwrite a file of the store.
            statements = db.connection.extract_statements(sql)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise InputError("Give exactly one SELECT statement. (A PIVOT needs its values listed with IN.)")
            everything = re.search(r"\b(show|information_schema|duckdb_\w+)\b", sql, re.IGNORECASE)
            named = [view for view in VIEWS if everything or re.search(rf"\b{view}\b", sql, re.IGNORECASE)]
            years = {} if everything else _years_read(db, manifest, named, sql)
            db.define(**{view: view_sql(db, manifest, view, years.get(view)) for view in named})
            db.execute("SET lock_configuration = true")
            yield db.connection.sql(sql).to_arrow_reader(65536)
        except duckdb.InterruptException:
            raise
        except duckdb.CatalogException as error:
            raise InputError(f"{error}\nThe views are: {', '.join(VIEWS)}.") from None
        except duckdb.Error as error:
            raise InputError(str(error)) from None


def require_column(selection: pa.RecordBatchReader, name: str) -> None:
    if name not in selection.schema.names:
        raise InputError(f"The query must select a column named {name}.")


def _years_read(db: Database, manifest: Manifest, views: list[str], sql: str) -> dict[str, set[int | None]]:
    """Ask DuckDB's optimiser which years the query can touch, without opening a file.

    Each view is first defined as a union of empty stand-ins, one for each year, behind that year's
    bounds. The optimiser removes those that contradict the query's filters.
    """
    stored = {view: {file.year for file in view_files(manifest, view)} for view in views}
    if manifest.select("corrections"):  # a bin's corrected time need not lie in its file's year
        stored = {view: years if view == "populations" else set() for view, years in stored.items()}
    if all(len(years) < 2 for years in stored.values()):
        return {}
    for view, years in stored.items():
        db.execute(f"CREATE TABLE stand_in_{view} AS FROM {view_sql(db, Manifest(), view)}")
        time = _TIME_COLUMN.get(view, "time")
        branches = [f"FROM stand_in_{view}"]
        for year in filter(None, years):
            db.execute(f"CREATE TABLE stand_in_{view}_{year} AS FROM stand_in_{view}")
            bounds = f"{time} >= '{year}-01-01' AND {time} < '{year + 1}-01-01'"
            same_year = "" if view == "populations" else f" AND year = {year}"
            branches.append(f"FROM stand_in_{view}_{year} WHERE {bounds}{same_year}")
            if same_year:  # an image may have a year and no time
                branches.append(
                    f"SELECT * REPLACE (NULL::TIMESTAMP AS time) FROM stand_in_{view}_{year} WHERE year = {year}"
                )
        db.define(**{view: f"({' UNION ALL '.join(branches)})"})
    db.execute("SET disabled_optimizers = 'statistics_propagation'")  # it would notice that they are empty
    plan = db.connection.execute(f"EXPLAIN (FORMAT json) {sql}").fetchall()[0][1]
    db.execute("RESET disabled_optimizers")
    return {
        view: {year for year in years if year is None or f"stand_in_{view}_{year}" in plan}
        for view, years in stored.items()
        if years
    }
