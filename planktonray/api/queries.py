"""Reading a store. These need neither Ray nor torch, and never write."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from planktonray.errors import require
from planktonray.records import Location
from planktonray.store import maintenance
from planktonray.store.inbox import read_actions
from planktonray.store.manifest import Manifest
from planktonray.store.schemas import SCHEMAS
from planktonray.store.sql import query
from planktonray.store.sql.status import Status, summarise
from planktonray.store.storage import Store


def sql(store: Location, select: str) -> pa.Table:
    """The result of one read-only SELECT."""
    with sql_stream(store, select) as batches:
        return batches.read_all()


@contextmanager
def sql_stream(store: Location, select: str) -> Iterator[pa.RecordBatchReader]:
    """The same in batches, for results that do not fit in memory."""
    with reading(store) as (opened, manifest), query.select(opened, manifest, select) as batches:
        yield batches


def status(store: Location) -> Status:
    with reading(store) as (opened, manifest):
        return summarise(opened, manifest)


@contextmanager
def reading(store: Location) -> Iterator[tuple[Store, Manifest]]:
    """The last commit, with the verdicts that have been given since."""
    opened = Store(store)
    if not (actions := read_actions(opened)):
        yield opened, opened.manifest()
        return
    from planktonray.pipeline.upkeep.inbox import with_actions

    with with_actions(opened, actions) as writer:
        yield writer.store, writer.manifest


def files(store: Location, table: str, owner: str | None = None) -> list[str]:
    """The committed Parquet files of a table, or of one feature set or bank in it, for other tools to open."""
    opened = Store(store)
    manifest = opened.manifest()
    found = manifest.select(table, owner)
    checks = {
        f"There is no table {table}. See docs/store.md.": table in SCHEMAS,
        f"There is no bank or feature set {owner}.": not owner or owner in manifest.banks | manifest.feature_sets,
    }
    if not found:
        require(checks)
    return list(map(opened.url, found))


def verify(store: Location, *, quick: bool = False) -> list[str]:
    """What is wrong with the committed files; empty if nothing is. `quick` compares sizes only."""
    opened = Store(store)
    return [f"{file.path} {fault}" for file, fault in maintenance.find_damage(opened, opened.manifest(), quick).items()]
