"""Progress bars, on standard error."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from planktonray.log import log

VARIABLE = "PLANKTONRAY_PROGRESS_SECONDS"  # the review server asks its jobs for more frequent lines


@contextmanager
def progress(doing: str, total: int, unit: str = "images") -> Iterator[Callable[[int], None]]:
    """A bar on a terminal and a line now and then in a log, if the logger shows INFO. `total` may be an estimate."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    drawn = console.is_terminal and log.isEnabledFor(logging.INFO)
    columns = (
        TextColumn(doing),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[rate]}"),
        TimeRemainingColumn(),
    )
    started = logged = time.monotonic()
    done = 0
    with Progress(*columns, console=console, disable=not drawn, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=total, rate="")

        def advance(count: int) -> None:
            nonlocal done, logged
            done += count
            rate = done / (time.monotonic() - started)
            bar.update(task, completed=done, total=max(total, done), rate=f"{rate:,.0f} {unit}/s")
            if not drawn and rate and time.monotonic() - logged > float(os.environ.get(VARIABLE, 30)):
                logged = time.monotonic()
                left = max(0, total - done) / rate
                log.info(f"{doing}: {done:,} of about {total:,} {unit}, {rate:,.0f} {unit}/s, {left / 60:.0f} min left")

        yield advance
