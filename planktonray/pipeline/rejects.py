"""Keeping the `rejects` table in step with what has been read."""

from collections.abc import Callable, Iterable

from planktonray.records import Reject
from planktonray.store.schemas import records_to_table
from planktonray.store.writer import Writer


def read_rejects(writer: Writer) -> list[Reject]:
    return [Reject(**row) for row in writer.read("rejects").to_pylist()]


def replace_rejects(writer: Writer, outdated: Callable[[Reject], bool], new: Iterable[Reject]) -> None:
    rejects = {reject for reject in read_rejects(writer) if not outdated(reject)} | set(new)
    writer.put("rejects", records_to_table("rejects", sorted(rejects, key=repr)))
