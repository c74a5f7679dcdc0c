"""Changing a store. Committed files hold exactly the live rows, so a change rewrites the files it touches."""

import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from planktonray import defaults
from planktonray.store import settled
from planktonray.store.lock import exclusive
from planktonray.store.manifest import FORMAT, File, Manifest
from planktonray.store.sql.rollups import refresh_rollups
from planktonray.store.storage import DryRunStore, Store
from planktonray.store.upgrade import is_outdated, upgraded

COMMIT_SECONDS = 30
_MOST_RETIRED, _SHORTEST_GRACE = 5000, 600  # files that wait for the whole grace period, and the seconds of any more


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def among(column: pa.ChunkedArray, values: Collection[str] | pa.Array) -> pa.ChunkedArray:
    wanted = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(list(values), pa.string())
    return pc.is_in(column, wanted)


def by_year(rows: pa.Table) -> Iterator[tuple[int | None, pa.Table]]:
    for year in pc.unique(rows["year"]).to_pylist():
        yield year, rows.filter(pc.field("year").is_null() if year is None else pc.field("year") == year)


class Writer:
    """`manifest` includes changes that are not committed yet."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store = store
        self.manifest = self._committed = manifest
        self._committed_at, self._recount = time.monotonic(), False
        self._swapped: set[str] = set()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._committed_at > COMMIT_SECONDS

    def update(self, **fields: Any) -> None:
        self.manifest = replace(self.manifest, **fields)

    def swap(self, old: Iterable[File], new: Iterable[File]) -> None:
        gone = {file.path for file in old}
        self._swapped |= gone
        self.update(files=(*(file for file in self.manifest.files if file.path not in gone), *new))

    def settle(self, stage: settled.Stage, *digests: str) -> None:
        self.update(settled=settled.with_stage(self.manifest, stage, *digests))

    def unsettle(self, *stages: settled.Stage) -> None:
        self.update(settled=settled.without(self.manifest, stages))

    def unsettle_images(self) -> None:
        self.update(settled=settled.without_images(self.manifest))

    def keep_option(self, name: str, value: object) -> None:
        self.update(options=self.manifest.options | {name: value})

    def recount(self) -> None:
        """Have the next commit make every rollup anew."""
        self._recount = True

    def read(self, table: str, owner: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        return self.store.read_all(self.manifest, table, owner, columns)

    def put_blob(self, table: str, owner: str, data: bytes) -> None:
        self.swap(self.manifest.select(table, owner), [self.store.write_blob(table, owner, data)])

    def append(self, table: str, rows: pa.Table, **keys: Any) -> None:
        self.swap([], self.store.write(table, [rows], **keys))

    def put(self, table: str, rows: pa.Table, owner: str = "") -> None:
        """Replace a whole small table, unless it is the same."""
        if not rows.equals(self.read(table, owner)):
            self.swap(self.manifest.select(table, owner), self.store.write(table, [rows], owner=owner))

    def upsert_bins(self, rows: pa.Table) -> None:
        for year, new in by_year(rows):
            files = [file for file in self.manifest.select("bins") if file.year == year]
            old = self.store.read("bins", files)
            merged = pa.concat_tables([old.filter(pc.invert(among(old["bin_id"], new["bin_id"]))), new])
            self.swap(files, self.store.write("bins", [merged.sort_by("time")], year=year))

    def drop(self, files: Iterable[File], column: str, values: Collection[str]) -> None:
        """Rewrite those files that hold one of `values` in `column`, without these rows."""
        self.rewrite(files, column, values, lambda rows, named: rows.filter(pc.invert(named)))

    def rewrite(
        self, files: Iterable[File], column: str, values: Collection[str], change: Callable[[pa.Table, Any], pa.Table]
    ) -> None:
        """`change` is given some rows, and which of them hold one of `values`."""
        for file in list(files) if len(values) else ():
            if pc.any(among(self.store.read(file.table, [file], [column])[column], values)).as_py():
                changed = (change(rows, among(rows[column], values)) for rows in self.store.chunks(file))
                keys: dict[str, Any] = {"owner": file.owner, "year": file.year, "part": file.part, "raw": file.raw}
                self.swap([file], self.store.write(file.table, changed, **keys))

    def upgrade(self) -> None:
        if self.manifest.format < FORMAT:
            self._recount |= is_outdated(self.manifest)
            self.manifest = upgraded(self.store, self.manifest)

    def commit(self) -> None:
        self.upgrade()
        before = self._committed
        if self.manifest == before and before.version and not self._recount:
            return
        if self._recount:
            self.swap(self.manifest.only("counts", "populations").files, [])
        self.swap(*refresh_rollups(self.store, Manifest() if self._recount else before, self.manifest))
        self._recount = False
        gone = self._swapped.union(file.path for file in before.files) - {file.path for file in self.manifest.files}
        self.update(version=before.version + 1, retired=self._remove_retired() | dict.fromkeys(gone, time.time()))
        self.store.put_manifest(self.manifest)
        self._committed, self._committed_at, self._swapped = self.manifest, time.monotonic(), set()

    def _remove_retired(self) -> dict[str, float]:
        """Delete the superseded files that readers have had time to finish with. Returns the others."""
        newest_first, kept = sorted(self.manifest.retired.items(), key=lambda item: -item[1]), dict[str, float]()
        asked = self.manifest.options.get("grace_hours")
        for path, when in newest_first:
            usual = defaults.GRACE_HOURS * 3600 if len(kept) < _MOST_RETIRED else _SHORTEST_GRACE
            if time.time() - when < (asked * 3600 if asked else usual):
                kept[path] = when
        needed = {*(bank.labels for bank in self.manifest.banks.values()), *(file.path for file in self.manifest.files)}
        self.store.remove(self.manifest.retired.keys() - kept.keys() - needed)
        return kept


@contextmanager
def writing(store: Store, create: bool = False, wait: bool = True) -> Iterator[Writer]:
    """Hold the store for writing, and commit if the block finishes. It can `wait` for a review server's work."""
    if not create:
        store.manifest()  # fail before a mistyped path becomes a folder
    with exclusive(store, wait):
        writer = Writer(store, store.manifest_or_empty())
        writer.commit()
        yield writer
        writer.commit()


@contextmanager
def writer_for_dry_run(store: Store) -> Iterator[Writer]:
    """A writer whose files and commits go to a scratch folder. It takes no lock."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Writer(DryRunStore(store, scratch), store.manifest_or_empty())
