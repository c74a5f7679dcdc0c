"""sql, status, verify and optimize."""

import sys
from pathlib import PurePath
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import command


@command
def sql(
    store: o.Store,
    select: Annotated[
        str,
        Argument(metavar="SELECT", help="One SELECT over the store's views; - reads it from standard input."),
    ],
    form: Annotated[
        Literal["table", "csv", "json", "parquet"] | None,
        Option("--format", help="Default: by the output's suffix, else table."),
    ] = None,
    output: Annotated[str | None, Option(metavar="FILE", help="Write to this file.")] = None,
) -> None:
    """Run one read-only SELECT."""
    from planktonray.outputs.results import FORMATS, replacing, write_result

    if form == "parquet" and not output:
        raise typer.BadParameter("Parquet needs --output.")
    with planktonray.sql_stream(store, sys.stdin.read() if select == "-" else select) as batches:
        if not output:
            write_result(batches, form or "table", sys.stdout.buffer)
            return
        suffix = PurePath(output).suffix[1:].lower()
        with replacing(output) as file:
            write_result(batches, form or (suffix if suffix in FORMATS else "csv"), file)


@command
def status(store: o.Store, json: o.Json = False) -> None:
    """Show what the store holds and what failed."""
    from planktonray.outputs.results import to_json
    from planktonray.outputs.status import status_text

    summary = planktonray.status(store)
    print(to_json(summary, 2) if json else status_text(summary))


@command
def verify(store: o.Store, quick: Annotated[bool, Option("--quick", help="Compare sizes only.")] = False) -> None:
    """Check every committed file against the manifest."""
    problems = planktonray.verify(store, quick=quick)
    print("\n".join(problems) or "Every file matches the manifest.")
    raise typer.Exit(bool(problems))


@command
def optimize(
    store: o.Store,
    grace_hours: Annotated[
        float, Option(min=0, help="Spare dead files this long, for queries that are still running.")
    ] = defaults.GRACE_HOURS,
    *,
    where: o.Cluster,
) -> None:
    """Merge small files, and remove superseded and orphaned ones."""
    from planktonray.outputs.status import size_text

    done = planktonray.optimize(store, grace_hours=grace_hours, **vars(where))
    print(
        f"{done.files_before:,} files are now {done.files_after:,}. "
        f"Removed {done.removed_files:,} dead files ({size_text(done.removed_bytes)})."
    )
