"""The `planktonray` command: arguments, messages and exit codes."""

import gc
import io
import logging
import os
import signal
import sys
from importlib import import_module

from typer import Typer

from planktonray.cli.app import app
from planktonray.errors import PlanktonrayError, memory_errors
from planktonray.log import log


def load_app() -> Typer:
    for module in ("stages", "training", "measuring", "discovery", "monitoring", "storage", "review", "units"):
        import_module(f"{__name__}.{module}")  # each adds its commands
    return app


def main(arguments: list[str] | None = None) -> None:
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    gc.set_threshold(50_000)  # planning makes millions of small records, and no cycles
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop commits as Ctrl-C does
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as files are, whatever the locale
    try:
        with memory_errors():
            load_app()(arguments, prog_name="planktonray")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (PlanktonrayError, OSError) as error:
        log.error(f"Error: {error}")
        sys.exit(1)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up now, since a progress bar may have replaced it
