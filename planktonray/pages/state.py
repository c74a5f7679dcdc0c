"""What the pages read from and write to: the last commit, and the actions that wait in the inbox."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from planktonray.errors import BusyError, PlanktonrayError, ReadOnlyError
from planktonray.log import log
from planktonray.pipeline.alerts.notes import notes_in, with_notes
from planktonray.pipeline.alerts.rows import Alert, most_urgent_first
from planktonray.pipeline.upkeep.inbox import holding, untaken
from planktonray.store.inbox import Action, action_ids, put_action, read_action
from planktonray.store.lock import in_review
from planktonray.store.manifest import Manifest
from planktonray.store.sql.database import Database, connect
from planktonray.store.sql.verdicts import BY_GROUP, GROUP_ORIGIN
from planktonray.store.storage import Store
from planktonray.store.writer import now

_QUIET_SECONDS, _LONGEST_WAIT, _RETRY_SECONDS = 5, 300, 10  # before the inbox is committed
_SITTING_PAUSE = 2 * 3600


@dataclass(frozen=True)
class Snapshot:
    store: Store
    manifest: Manifest
    actions: Sequence[Action]  # that it has not taken

    @cached_property
    def standing(self) -> list[Action]:
        undone = {action.undoes for action in self.actions}
        return [action for action in self.actions if action.id not in undone]

    @cached_property
    def new_verdicts(self) -> dict[str, str | None]:
        """What the actions change. None withdraws a verdict."""
        undone, beneath = [action.undoes for action in self.actions if action.undoes], {}
        if undone:
            with connect(self.store) as db:
                beneath = {row["image_id"]: row["label"] for row in self._beneath(db, undone)}
        return beneath | {
            image_id: label
            for action in self.standing
            if not action.origins
            for image_id, label in action.labels.items()
        }

    def _beneath(self, db: Database, undone: list[str]) -> list[dict[str, Any]]:
        return db.rows(
            f"""SELECT image_id, arg_max(label, recorded) FILTER (NOT is_undone) AS label
                FROM (SELECT *, coalesce(list_contains($undone, action), false) AS is_undone
                      FROM {db.stored(self.manifest, "label_imports")} WHERE NOT {BY_GROUP})
                GROUP BY image_id HAVING bool_or(is_undone)""",
            undone=undone,
        )

    @cached_property
    def group_names(self) -> dict[str, str]:
        """By the id of a group or a newcomer."""
        undone = {action.undoes for action in self.actions}
        rows = self.store.read_all(self.manifest, "label_imports", columns=["origin", "label", "action", "recorded"])
        last = rows.group_by(["origin", "label", "action"]).aggregate([("recorded", "max")]).sort_by("recorded_max")
        names = {
            row["origin"]: row["label"] for row in last.to_pylist() if not row["action"] or row["action"] not in undone
        }
        names |= {origin: action.labels[one] for action in self.standing for one, origin in action.origins.items()}
        return {key.removeprefix(GROUP_ORIGIN): name for key, name in names.items() if key.startswith(GROUP_ORIGIN)}

    @cached_property
    def class_names(self) -> list[str]:
        bank = self.manifest.banks.get(self.manifest.current_bank or "")
        stored = self.store.read_all(self.manifest, "labels", columns=["label"])["label"].unique().to_pylist()
        given = {label for action in self.standing for label in action.labels.values()}
        return sorted({*stored, *given, *(bank.classes if bank else ())}, key=str.lower)

    @cached_property
    def episodes(self) -> list[Alert]:
        rows = self.store.read_all(self.manifest, "alerts", self.manifest.current_bank or "").to_pylist()
        return most_urgent_first(with_notes(rows, notes_in(self.actions)))


class ServerState:
    def __init__(self, store: Store, moved_to: Sequence[str], dashboard: str | None) -> None:
        self.store, self.moved_to, self.dashboard = store, moved_to, dashboard
        self._manifest = store.manifest()
        self._actions: dict[str, Action | None] = {}
        self._memory: dict[Hashable, tuple[Hashable, Any]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._sitting, self._last_action, self._closed = "", -float("inf"), False
        self._wanted, self._committing = threading.Event(), threading.Lock()

    def snapshot(self) -> Snapshot:
        self._actions = actions = {
            name: self._actions.get(name) or read_action(self.store, name) for name in action_ids(self.store)
        }
        if self.store.versions()[-1:] != [self._manifest.version]:
            self._manifest = self.store.manifest()
        manifest = self._manifest
        return Snapshot(self.store, manifest, untaken([one for one in actions.values() if one], manifest))

    def remembered[T](self, name: Hashable, inputs: Hashable, make: Callable[[], T]) -> T:
        """Files never change, so what is made from the same ones can be kept."""
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._memory or self._memory[name][0] != inputs:
                self._memory[name] = inputs, make()
            return self._memory[name][1]

    def record(self, action: Action) -> str:
        """It is durable once this returns."""
        if time.monotonic() - self._last_action > _SITTING_PAUSE:
            self._sitting = f"review {now():%Y-%m-%d %H:%M:%S.%f}"[:-3]
        self._last_action = time.monotonic()
        put_action(self.store, replace(action, sitting=self._sitting))
        self._wanted.set()
        return action.id

    def keep_committing(self) -> None:
        """Whenever the reviewer pauses and no job holds the store."""
        while not self._closed:
            started = time.monotonic()
            while time.monotonic() - self._last_action < _QUIET_SECONDS and time.monotonic() - started < _LONGEST_WAIT:
                time.sleep(0.5)
            self._wanted.clear()
            self._wanted.wait(None if self._closed or self.commit() else _RETRY_SECONDS)

    def close(self) -> None:
        self._closed = True
        self.commit()

    def commit(self) -> bool:
        """False if that must be tried again."""
        with self._committing:
            try:
                if action_ids(self.store):
                    with in_review(self.store), holding(self.store, wait=False):
                        pass
            except ReadOnlyError:
                return True
            except PlanktonrayError as error:
                if not isinstance(error, BusyError):
                    log.warning(f"The verdicts are safe in the inbox, and could not be committed: {error}")
                return False
        return True
