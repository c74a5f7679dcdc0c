"""Errors whose message is meant for the user, who sees it without a traceback."""

from collections.abc import Mapping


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


class ClusterError(PlanktonrayError):
    """Ray cannot be reached or cannot place the work."""


class ModelError(PlanktonrayError):
    """Backbone weights cannot be found or loaded."""


def require(checks: Mapping[str, object]) -> None:
    """Raise the first message whose condition does not hold."""
    for message, holds in checks.items():
        if not holds:
            raise InputError(message)
