"""Acknowledging and dismissing episodes. A note belongs to the event, so it holds under every bank."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from planktonray.errors import InputError, require
from planktonray.pipeline.alerts.rows import Alert, covers
from planktonray.records import Row
from planktonray.store.inbox import Action
from planktonray.store.manifest import Manifest
from planktonray.store.schemas import SCHEMAS, rows_to_table
from planktonray.store.storage import Store
from planktonray.store.writer import Writer, now

STATES = ("acknowledged", "dismissed", "open")
_LONGEST_NOTE = 10_000


def note_on(store: Store, manifest: Manifest, alert_id: str, state: str, text: str) -> Action:
    checks = {
        f"An episode is {', '.join(STATES[:-1])} or {STATES[-1]}.": state in STATES,
        f"A note has up to {_LONGEST_NOTE:,} characters.": len(text) <= _LONGEST_NOTE,
    }
    require(checks)
    for row in store.read_all(manifest, "alerts").to_pylist():
        if row["alert_id"] == alert_id.strip():
            note = row | {"state": None if state == "open" else state, "note": text.strip() or None, "time": now()}
            return Action(note={name: note[name] for name in SCHEMAS["alert_notes"].names})
    raise InputError(f"There is no episode {alert_id}. `planktonray alerts` lists them.")


def notes_in(actions: Sequence[Action]) -> list[Row]:
    parsers: dict[str, Any] = {"starts": date.fromisoformat, "ends": date.fromisoformat, "time": datetime.fromisoformat}
    notes = [action.note for action in actions if action.note]
    return [note | {name: parse(note[name]) for name, parse in parsers.items()} for note in notes]


def with_notes(rows: Sequence[Alert], notes: Sequence[Any]) -> list[Alert]:
    """The latest note that covers an episode gives its state. Others are left as they are."""
    latest = (next((note for note in reversed(notes) if covers(note, row)), None) for row in rows)
    return [
        row | {"state": note["state"], "note": note["note"]} if note else row
        for row, note in zip(rows, latest, strict=True)
    ]


def add_notes(writer: Writer, notes: Sequence[Row]) -> None:
    writer.put("alert_notes", rows_to_table("alert_notes", [*writer.read("alert_notes").to_pylist(), *notes]))
    for bank in {file.owner for file in writer.manifest.select("alerts")}:
        writer.put("alerts", rows_to_table("alerts", with_notes(writer.read("alerts", bank).to_pylist(), notes)), bank)
