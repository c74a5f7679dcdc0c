"""Committing what waits in the inbox, and reading a store as if that had been done."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from planktonray.pipeline.alerts.notes import add_notes, notes_in
from planktonray.pipeline.audits.results import refresh_audits
from planktonray.pipeline.labels.imports import import_sittings
from planktonray.store.inbox import Action, clear_actions, read_actions
from planktonray.store.manifest import Manifest
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, writer_for_dry_run, writing


@contextmanager
def holding(store: Store, create: bool = False, wait: bool = True) -> Iterator[Writer]:
    """`writing`, after the verdicts that came before it. Those that come meanwhile are taken at its end."""
    with writing(store, create, wait) as writer:
        take_actions(writer)
        yield writer
        take_actions(writer)


@contextmanager
def with_actions(store: Store, actions: Sequence[Action]) -> Iterator[Writer]:
    """A scratch copy of the store that has taken them."""
    with writer_for_dry_run(store) as writer:
        _apply(writer, actions)
        yield writer


def take_actions(writer: Writer) -> None:
    if actions := read_actions(writer.store):
        _apply(writer, actions)
        clear_actions(writer.store, [action.id for action in actions])


def untaken(actions: Sequence[Action], manifest: Manifest) -> list[Action]:
    return [action for action in actions if action.id not in manifest.taken]


def _apply(writer: Writer, actions: Sequence[Action]) -> None:
    writer.upgrade()
    new = untaken(actions, writer.manifest)
    import_sittings(writer, new)
    add_notes(writer, notes_in(new))
    writer.update(taken=tuple(action.id for action in actions))
    refresh_audits(writer)
    writer.commit()
