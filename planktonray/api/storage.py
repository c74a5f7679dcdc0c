"""Querying and looking after a store."""

from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from planktonray.api.arguments import Location, job
from planktonray.pipeline import optimize as optimizing
from planktonray.pipeline import train as training
from planktonray.pipeline.optimize import Optimization
from planktonray.store import maintenance, query
from planktonray.store.status import summarise
from planktonray.store.storage import Store
from planktonray.store.writer import writing


def sql(store: Location, select: str) -> pa.Table:
    """The result of one read-only SELECT."""
    with sql_stream(store, select) as batches:
        return batches.read_all()


def sql_stream(store: Location, select: str) -> AbstractContextManager[pa.RecordBatchReader]:
    """The same in batches, for results that do not fit in memory."""
    return query.select(Store(store), select)


def status(store: Location) -> dict[str, Any]:
    return summarise(Store(store))


def files(store: Location, table: str, owner: str | None = None) -> list[str]:
    """The committed Parquet files of a table, or of one feature set or bank in it, for other tools to open."""
    opened = Store(store)
    return [opened.url(file) for file in opened.manifest().select(table, owner)]


def verify(store: Location, *, quick: bool = False) -> list[str]:
    """What is wrong with the committed files; empty if nothing is. `quick` compares sizes only."""
    opened = Store(store)
    return maintenance.find_damage(opened, opened.manifest(), quick)


def optimize(store: Location, *, grace_hours: float = 24, address: str | None = None, wait: float = 60) -> Optimization:
    """Merge small files, and remove those that have been dead for `grace_hours`."""
    with job(store, address, wait) as (writer, cluster):
        return optimizing.optimize(writer, cluster, grace_hours)


def use_bank(store: Location, bank: str) -> None:
    """Make an earlier bank current again. `run` keeps it until the labels change."""
    with writing(Store(store)) as writer:
        training.make_current(writer, training.find_bank(writer.manifest, bank))
