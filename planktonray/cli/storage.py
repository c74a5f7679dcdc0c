"""sql, status, verify, remove and optimize."""

import sys
from pathlib import PurePath
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import command
from planktonray.errors import REPAIR_ADVICE
from planktonray.phrases import counted

_SOUND = "Every file matches the manifest."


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
    suffix = PurePath(output or "").suffix[1:].lower()
    if suffix in ("xlsx", "xls", "ods"):
        raise typer.BadParameter("Workbooks are not written. A spreadsheet opens a .csv file.")
    with planktonray.sql_stream(store, sys.stdin.read() if select == "-" else select) as batches:
        if not output:
            write_result(batches, form or "table", sys.stdout.buffer)
            return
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
def verify(
    store: o.Store,
    quick: Annotated[bool, Option("--quick", help="Compare sizes only.")] = False,
    repair: Annotated[
        bool, Option("--repair", help="Drop lost and damaged files, so that `run` makes them again.")
    ] = False,
) -> None:
    """Check every committed file against the manifest."""
    if not repair:
        problems = planktonray.verify(store, quick=quick)
        print("\n".join([*problems, REPAIR_ADVICE] if problems else [_SOUND]))
        raise typer.Exit(bool(problems))
    done = planktonray.repair(store, quick=quick)
    closing = f"Dropped {counted(len(done.dropped), 'file')}. `planktonray run` makes again what it can."
    print("\n".join([*done.dropped, closing, *done.lost] if done.dropped else [_SOUND]))


@command
def remove(
    store: o.Store,
    source: Annotated[
        list[str] | None, Option(metavar="PATH", help="An archive or labelled set, with its data.")
    ] = None,
    role: Annotated[Literal["archive", "labels"] | None, Option(help="Only this role of the source.")] = None,
    bank: Annotated[list[str] | None, Option(metavar="NAME", help="A bank, with its scores and alerts.")] = None,
    features: Annotated[list[str] | None, Option(metavar="NAME", help="A feature set that no bank uses.")] = None,
    import_id: Annotated[list[str] | None, Option("--import", metavar="ID", help="One of the imports view.")] = None,
    audit: Annotated[list[str] | None, Option(metavar="ID", help="An audit, without its verdicts.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go; change nothing.")] = False,
    *,
    where: o.Cluster,
) -> None:
    """Take back a source, bank, feature set, import or audit. Each option can be repeated."""
    from planktonray.outputs.status import removal_text

    named = {"source": source, "bank": bank, "features": features, "import_id": import_id, "audit": audit}
    given: dict[str, Any] = {name: values for name, values in named.items() if values} | vars(where)
    print(removal_text(planktonray.remove(store, role=role, dry_run=dry_run, **given), dry_run))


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
