"""What a person has decided, kept safe at once and without the lock. The next writer commits it."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from planktonray.errors import StoreError
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import now

_NAME = re.compile(r"/inbox/(\d{20}-[0-9a-f]{8})\.json$")


def _next_id() -> str:
    return f"{now():%Y%m%d%H%M%S%f}-{new_id()[:8]}"


@dataclass(frozen=True)
class Action:
    sitting: str = ""  # the labels of one are one import
    labels: dict[str, str] = field(default_factory=dict)  # by image id
    origins: dict[str, str] = field(default_factory=dict)  # of those that come from naming a group
    undoes: str | None = None  # an earlier action's labels
    note: dict[str, Any] | None = None  # a row of `alert_notes`, with its dates as text
    id: str = field(default_factory=_next_id)  # they sort by time


def put_action(store: Store, action: Action) -> None:
    store.publish(f"inbox/{action.id}.json", json.dumps(asdict(action), default=str).encode())


def action_ids(store: Store) -> list[str]:
    """Oldest first."""
    with store.errors("list the inbox"), suppress(FileNotFoundError):
        return sorted(
            match[1] for path in store.fs.ls(f"{store.root}/inbox", detail=False) if (match := _NAME.search(path))
        )
    return []


def read_action(store: Store, name: str) -> Action | None:
    """None if a writer has taken it meanwhile."""
    with store.errors("read the inbox"), suppress(FileNotFoundError):
        try:
            return Action(**json.loads(store.fs.cat_file(path := _path(store, name))))
        except (ValueError, TypeError) as error:
            raise StoreError(f"{path} is damaged ({error}). Delete it, and give those verdicts again.") from None
    return None


def read_actions(store: Store) -> list[Action]:
    """Read the manifest after this, and pass over those that it has `taken`."""
    return [action for name in action_ids(store) if (action := read_action(store, name))]


def clear_actions(store: Store, names: Iterable[str]) -> None:
    for name in names:
        with store.errors("clear the inbox"), suppress(FileNotFoundError):
            store.fs.rm_file(_path(store, name))


def _path(store: Store, name: str) -> str:
    return f"{store.root}/inbox/{name}.json"
