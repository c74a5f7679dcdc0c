"""One writer at a time: a lock that dies with its holder, or where there are no locks a lease that expires."""

import errno
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import psutil
from filelock import FileLock, Timeout

from planktonray.errors import BusyError
from planktonray.log import log
from planktonray.sources.locations import os_errors
from planktonray.store.storage import Store, new_id

LEASE_SECONDS = 60.0


@contextmanager
def exclusive(store: Store, wait: bool = True) -> Iterator[None]:
    """A scheduled job must not fail because somebody is reviewing, so it waits while that mark is held."""
    with ExitStack() as stack:
        last_try, told = not wait, False
        while True:
            try:
                stack.enter_context(_hold(store, ""))
                break
            except BusyError:
                if last_try:
                    raise
            last_try = not _is_in_review(store)  # it may have let go of both just now
            if not last_try:
                if not told:
                    log.info("Waiting for the store, which a review server or another job is writing to.")
                told = True
                time.sleep(0.5)
        yield


def in_review(store: Store) -> AbstractContextManager[None]:
    """Held by a review server for as long as it, or a job of its own, needs the store."""
    return _hold(store, "review-")


def _is_in_review(store: Store) -> bool:
    try:
        with in_review(store):
            return False
    except BusyError:
        return True


@contextmanager
def _hold(store: Store, prefix: str) -> Iterator[None]:
    with ExitStack() as stack:
        if not (store.is_local and _take_file_lock(store, f"{prefix}lock", stack)):
            stack.enter_context(_lease(store, f"{prefix}lease.json"))
        yield


def _take_file_lock(store: Store, name: str, stack: ExitStack) -> bool:
    """False on a mount without locks. filelock's own stand-in would outlive a holder on another node."""
    lock = FileLock(f"{store.root}/{name}", blocking=False, fallback_to_soft=False)
    with store.errors("take the lock"):
        os.makedirs(store.root, exist_ok=True)
        try:
            stack.enter_context(lock)
        except Timeout:
            raise BusyError(f"Another job is writing to {store.location}. Try again when it has ended.") from None
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                return False
            raise
    return True


@contextmanager
def _lease(store: Store, name: str) -> Iterator[None]:
    """Two jobs may both take over an expired lease. The conditional commit then stops one of them."""
    path = f"{store.root}/{name}"
    holder = {"id": new_id(), "host": socket.gethostname(), "pid": os.getpid()}

    def text() -> bytes:
        return json.dumps(holder | {"expires": time.time() + LEASE_SECONDS}).encode()

    def current() -> dict[str, Any]:
        return json.loads(store.fs.cat_file(path))

    def renew() -> None:
        while not finished.wait(LEASE_SECONDS / 4):
            with suppress(OSError), os_errors():
                if current()["id"] == holder["id"]:
                    store.publish(name, text())

    with store.errors("take the lease"):
        if not store.create(path, text()):
            other = current()
            left = other["expires"] - time.time()
            dead = other["host"] == holder["host"] and not psutil.pid_exists(other["pid"])
            if left > 0 and not dead and other["id"] != holder["id"]:
                raise BusyError(
                    f"Another job, on {other['host']}, is writing to {store.location}. "
                    f"If it was killed, its lease ends in {left:.0f} s."
                )
            store.publish(name, text())
    finished = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        finished.set()
        renewer.join()
        with suppress(OSError), os_errors():
            if current()["id"] == holder["id"]:
                store.fs.rm_file(path)
