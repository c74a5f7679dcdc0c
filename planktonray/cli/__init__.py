"""The `planktonray` command: arguments, messages and exit codes."""

import gc
import io
import logging
import os
import signal
import sys

from planktonray.errors import PlanktonrayError


def main(arguments: list[str] | None = None) -> None:
    from planktonray.cli import measuring, monitoring, review, routines, stages, storage, tuning  # noqa: F401  (each adds its commands)
    from planktonray.cli.options import app

    log = logging.getLogger("planktonray")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    gc.set_threshold(50_000)  # planning makes millions of small records, and no cycles
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop commits as Ctrl-C does
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as files are, whatever the locale
    try:
        app(arguments, prog_name="planktonray")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (PlanktonrayError, OSError) as error:
        log.error(f"Error: {error}")
        sys.exit(1)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up now, since a progress bar may have replaced it
