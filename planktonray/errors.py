"""Errors whose message is meant for the user, who sees it without a traceback."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# How the loader, torch, DuckDB, Arrow and threading each say it.
_NO_MEMORY = re.compile(
    r"failed to map segment|cannot map zero-fill|(cannot|can't|not|failed to) allocate|out of memory|bad_alloc"
    r"|can't start new thread|malloc of size",
    re.IGNORECASE,
)
REPAIR_ADVICE = "If a file is lost or damaged, `planktonray verify --repair` drops it and `run` makes it again."


class PlanktonrayError(Exception):
    """Base of every expected error."""


class InputError(PlanktonrayError):
    """An argument, a file or a query cannot be used as given."""


class UnreadableError(InputError):
    """One bin or image is damaged. Reading the same bytes again would not help."""


class StoreError(PlanktonrayError):
    """The store is absent, damaged or of a newer format."""


class BusyError(StoreError):
    """Another job is writing to the store."""


class ReadOnlyError(StoreError):
    """The store can be read and not written."""


class OutOfMemoryError(PlanktonrayError):
    """The job needs more memory than it may have."""


class ClusterError(PlanktonrayError):
    """Ray cannot be reached or cannot place the work."""


class ModelError(PlanktonrayError):
    """Backbone weights cannot be found or loaded."""


def require(checks: Mapping[str, object]) -> None:
    """Raise the first message whose condition does not hold."""
    for message, holds in checks.items():
        if not holds:
            raise InputError(message)


@contextmanager
def memory_errors() -> Iterator[None]:
    try:
        yield
    except InputError, OutOfMemoryError:
        raise
    except Exception as error:
        if not isinstance(error, MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise OutOfMemoryError(
            f"The job ran out of memory ({cause}). Finished work is committed. Give it more memory or fewer --actors. "
            "Under a cap on address space (ulimit -v), torch alone can need more than 4 GB."
        ) from error
