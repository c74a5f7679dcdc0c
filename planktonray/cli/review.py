"""review, label, metadata, rank, export and banks."""

import sys
import threading
from contextlib import suppress
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import EXIT_INPUTS_FAILED, command, exit_if_failed, named
from planktonray.log import log
from planktonray.phrases import counted

_VIEWS_HELP = "For tables. Default: all but features, all_scores and scored_sizes."


@command
def review(
    store: o.Store,
    port: Annotated[int, Option(help="0 takes any free one.")] = defaults.PORT,
    archives: o.MovedTo = None,
    dashboard: o.Dashboard = None,
    address: o.Address = None,
) -> None:
    """Serve pages on this machine to see the images, correct them and retrain."""
    with planktonray.review(store, port=port, archives=archives or (), dashboard=dashboard, address=address) as url:
        print(url, flush=True)
        log.info("Open that address in a browser. Ctrl-C stops the server; verdicts are saved as you give them.")
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


@command
def label(
    store: o.Store,
    sources: Annotated[
        list[str] | None, Argument(metavar="[FILE]...", help="CSV tables, .mat files or their folder, EcoTaxa exports.")
    ] = None,
    group: Annotated[
        list[str] | None, Option(metavar="ID=NAME", help="Name a group or a newcomer. Repeatable.")
    ] = None,
) -> None:
    """Import labels, or name groups."""
    if bool(sources) == bool(group) or not all("=" in text for text in group or ()):
        raise typer.BadParameter("Give either files, or --group ID=NAME.")
    names: dict[int | str, str] = {text.partition("=")[0]: text.partition("=")[2] for text in group or ()}
    results = planktonray.label(store, sources) if sources else [planktonray.name_groups(store, names)]
    for source, done in zip(sources or ["By group"], results, strict=False):
        print(f"{source}: {counted(done.read, 'label')}, of which {done.changed:,} are new or changed.{named(done)}")
    exit_if_failed([reject for done in results for reject in done.failed], listed=False)


@command
def metadata(
    store: o.Store, table: Annotated[str, Argument(metavar="FILE", help="The Dashboard's metadata CSV.")]
) -> None:
    """Import corrected times and volumes, skip flags, sites and what each sample is."""
    done = planktonray.metadata(store, table)
    waiting = f"{done.waiting:,} are not in the store yet"
    print(f"{counted(done.read, 'bin')}, of which {done.changed:,} changed and {waiting}.{named(done)}")


@command
def predictions(
    store: o.Store,
    source: Annotated[str, Argument(metavar="PATH", help="_class.h5 files, or their folder.")],
    name: Annotated[str, Option(help="The set's name. `alerts --bank NAME` runs the rules on it.")],
    *,
    where: o.Cluster,
) -> None:
    """Import another classifier's scores, to compare with."""
    done = planktonray.import_predictions(store, source, name, **vars(where))
    print(f"{done.read:,} predictions. {done.waiting:,} of their bins are not in the store yet.{named(done)}")
    exit_if_failed(done.failed, listed=False)


@command
def rank(
    store: o.Store,
    select: Annotated[str, Argument(metavar="SELECT", help="A query for image_id.")],
    top: Annotated[int, Option(help="Classes for each image.")] = defaults.TOP_CLASSES,
    bank: o.Bank = None,
    form: o.Form = "table",
) -> None:
    """List the likeliest classes of some images."""
    from planktonray.outputs.results import write_result

    write_result(planktonray.rank(store, select, top=top, bank=bank).to_reader(), form, sys.stdout.buffer)


@command
def export(
    store: o.Store,
    form: Annotated[Literal["images", "ecotaxa", "h5", "tables"], Argument(metavar="images|ecotaxa|h5|tables")],
    output: Annotated[str, Argument(metavar="OUTPUT", help="A folder, or for ecotaxa a zip.")],
    sql: Annotated[
        str | None, Option(help="Selects image_id (default: the anomalies), or for h5 bin_id (default: all).")
    ] = None,
    bank: o.Bank = None,
    archives: o.MovedTo = None,
    view: Annotated[list[str] | None, Option(help=_VIEWS_HELP)] = None,
    file_format: Annotated[Literal["parquet", "csv"], Option("--format", help="For tables.")] = "parquet",
) -> None:
    """Write image folders, an EcoTaxa archive, _class.h5 files or whole views."""
    if (sql or bank) if form == "tables" else view:
        raise typer.BadParameter("--view is for tables, and --sql and --bank for the others.")
    if form == "tables":
        print("\n".join(planktonray.export_tables(store, output, views=view or (), form=file_format)))
        return
    done = planktonray.export(store, form, output, select=sql, bank=bank, archives=archives or ())
    print(f"Wrote {counted(done.written, 'bin' if form == 'h5' else 'image')} to {output}.")
    if form == "h5" and not done.written:
        print("Only scored images from raw bins have _class.h5 files.")
    if done.unread:
        log.error(f"{len(done.unread):,} images could not be read, such as {done.unread[0]}.")
        log.error("If their source has moved, give its new place with --archive.")
        raise typer.Exit(EXIT_INPUTS_FAILED)


@command
def banks(
    store: o.Store,
    use: Annotated[str | None, Option(metavar="NAME", help="Make this bank current again.")] = None,
    compare: Annotated[
        tuple[str, str] | None, Option(metavar="A B", help="Count where two banks' predictions differ.")
    ] = None,
    form: o.Form = "table",
) -> None:
    """List, compare and roll back banks."""
    import pyarrow as pa

    from planktonray.outputs.results import write_result

    if use:
        planktonray.use_bank(store, use)
    status = planktonray.status(store)
    rows = [
        {
            "bank": name,
            "current": name == status["current_bank"],
            "detector": bank["settings"]["detector"],
            "classes": len(bank["classes"]),
        }
        | {key: bank[key] for key in ("feature_set", "created", "scored")}
        for name, bank in status["banks"].items()
    ]
    table = planktonray.compare_banks(store, *compare) if compare else pa.Table.from_pylist(rows)
    write_result(table.to_reader(), form, sys.stdout.buffer)
