"""Reading a store. These need neither Ray nor torch, and never write."""

from contextlib import AbstractContextManager

import pyarrow as pa

from planktonray.records import Location
from planktonray.store import maintenance
from planktonray.store.sql import query
from planktonray.store.sql.status import Status, summarise
from planktonray.store.storage import Store


def sql(store: Location, select: str) -> pa.Table:
    """The result of one read-only SELECT."""
    with sql_stream(store, select) as batches:
        return batches.read_all()


def sql_stream(store: Location, select: str) -> AbstractContextManager[pa.RecordBatchReader]:
    """The same in batches, for results that do not fit in memory."""
    return query.select(Store(store), select)


def status(store: Location) -> Status:
    opened = Store(store)
    return summarise(opened, opened.manifest())


def files(store: Location, table: str, owner: str | None = None) -> list[str]:
    """The committed Parquet files of a table, or of one feature set or bank in it, for other tools to open."""
    opened = Store(store)
    return [opened.url(file) for file in opened.manifest().select(table, owner)]


def verify(store: Location, *, quick: bool = False) -> list[str]:
    """What is wrong with the committed files; empty if nothing is. `quick` compares sizes only."""
    opened = Store(store)
    return [f"{file.path} {fault}" for file, fault in maintenance.find_damage(opened, opened.manifest(), quick).items()]
