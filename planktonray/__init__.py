"""Anomaly detection over multi-year plankton image archives. docs/python.md describes these functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from planktonray.api.demonstration import demo
    from planktonray.api.discovery import discover, name_groups, similar
    from planktonray.api.measuring import audit, evaluate, sweep
    from planktonray.api.monitoring import alerts, alerts_from_counts, answer_alerts, report
    from planktonray.api.queries import files, sql, sql_stream, status, verify
    from planktonray.api.review import compare_banks, export, export_tables, import_predictions, label, metadata, rank
    from planktonray.api.serving import review
    from planktonray.api.stages import estimate, extract, run, score, site
    from planktonray.api.training import retrain, train, tune
    from planktonray.api.units import import_sizes, set_classes, set_scale
    from planktonray.api.upkeep import optimize, remove, repair, use_bank
    from planktonray.cluster.session import session
    from planktonray.cluster.sizing import Resources
    from planktonray.errors import PlanktonrayError

# Each loads on first use. That keeps queries quick, and `features` usable on a host without Ray or DuckDB.
_MODULES = {
    "api.demonstration": "demo",
    "api.discovery": "discover name_groups similar",
    "api.measuring": "audit evaluate sweep",
    "api.monitoring": "alerts alerts_from_counts answer_alerts report",
    "api.queries": "files sql sql_stream status verify",
    "api.review": "compare_banks export export_tables import_predictions label metadata rank",
    "api.serving": "review",
    "api.stages": "estimate extract run score site",
    "api.training": "retrain train tune",
    "api.units": "import_sizes set_classes set_scale",
    "api.upkeep": "optimize remove repair use_bank",
    "cluster.session": "session",
    "cluster.sizing": "Resources",
    "errors": "PlanktonrayError",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'planktonray' has no attribute {name!r}")
    return getattr(import_module(f"planktonray.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
