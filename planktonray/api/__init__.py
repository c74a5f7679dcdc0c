"""The public functions. Every command calls one of them."""

from planktonray.api.demonstration import demo
from planktonray.api.measuring import evaluate, sweep
from planktonray.api.stages import estimate, extract, run, score, train
from planktonray.api.storage import files, optimize, sql, sql_stream, status, use_bank, verify
from planktonray.cluster.session import session
from planktonray.cluster.sizing import Resources

__all__ = [
    "Resources",
    "demo",
    "estimate",
    "evaluate",
    "extract",
    "files",
    "optimize",
    "run",
    "score",
    "session",
    "sql",
    "sql_stream",
    "status",
    "sweep",
    "train",
    "use_bank",
    "verify",
]
