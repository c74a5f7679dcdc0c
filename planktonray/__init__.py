"""Anomaly detection over multi-year plankton image archives. docs/python.md describes these functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from planktonray.errors import PlanktonrayError as PlanktonrayError

if TYPE_CHECKING:
    from planktonray.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that `planktonray.features` works on a host without Ray or DuckDB."""
    if not name.startswith("_") and name in (api := import_module("planktonray.api")).__all__:
        return getattr(api, name)
    raise AttributeError(f"module 'planktonray' has no attribute {name!r}")
