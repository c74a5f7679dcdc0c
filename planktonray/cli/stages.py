"""demo, run, site, extract and score."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import EXIT_NEW_ALERT, command, exit_if_failed
from planktonray.cli.monitoring import episodes_text

if TYPE_CHECKING:
    from planktonray.pipeline.catch_up import Run


@command
def demo(
    folder: Annotated[str, Argument(metavar="[DIR]")] = defaults.DEMO_FOLDER,
    drift: Annotated[bool, Option("--drift", help="Let the optics worsen from year to year.")] = False,
    address: o.Address = None,
) -> None:
    """Generate a small synthetic archive, run everything, and show the result."""
    from planktonray.api.demonstration import QUERY
    from planktonray.outputs.results import format_table

    result = planktonray.demo(folder, drift=drift, address=address)
    print("The data are synthetic. A shape that no label covers appears in August 2023:\n")
    print(f'planktonray sql --store {result.store} "{QUERY}"\n')
    print(format_table(result.months.column_names, (list(row.values()) for row in result.months.to_pylist())))
    print(f"\n{episodes_text(result.episodes)}\n\nOpen the report: {result.report}")
    print("To see and correct the images, run this and open the address that it prints:")
    print(f"\n    {'planktonray' if sys.argv[0].endswith('.py') else sys.argv[0]} review --store {result.store}")


@command
def run(
    store: o.Store,
    archives: o.Archives = None,
    *,
    extraction: o.Extraction,
    detector: o.Detector = None,
    accept: o.Accept = None,
    label_map: o.LabelMap = None,
    watch: o.Watch = None,
    fail_on_new: o.FailOnNew = False,
    where: o.Cluster,
) -> None:
    """Extract, train and score: only what is missing."""
    given = extraction.keywords() | vars(where)
    result = planktonray.run(
        store,
        archives or (),
        detector=detector,
        accept=accept,
        label_map=label_map,
        watch=watch,
        show=_show_run,
        **given,
    )
    _exit_after_run(result, fail_on_new)


@command
def site(
    config: Annotated[str, Argument(metavar="FILE", help="A TOML file of sources and settings.")],
    fail_on_new: o.FailOnNew = False,
    confirm_removal: o.ConfirmRemoval = False,
    address: o.Address = None,
) -> None:
    """Catch up with the sources and settings of a TOML file."""
    _exit_after_run(
        planktonray.site(config, address=address, confirm_removal=confirm_removal, show=_show_run), fail_on_new
    )


def _show_run(result: Run) -> None:
    scored = f", {result.scored:,} scored with {result.bank}" if result.bank else ""
    print(f"{result.extraction.images:,} images extracted{scored}.")
    if result.report:
        print(f"With no labels, they are in {result.groups:,} groups. See them, with images per mL, in {result.report}")
        print("Name them with `planktonray review` or `label --group ID=NAME`, and the next run then trains a bank.")
    if result.new_alerts:
        print(f"New alert episodes:\n{episodes_text(result.new_alerts)}")
    sys.stdout.flush()


def _exit_after_run(result: Run, fail_on_new: bool) -> None:
    try:
        exit_if_failed(result.extraction.failed)
    finally:  # an episode is new only once, whereas a failure is reported again by the next run
        if fail_on_new and result.new_alerts:
            raise Exit(EXIT_NEW_ALERT)


@command
def extract(
    store: o.Store,
    archives: o.Archives = None,
    *,
    extraction: o.Extraction,
    dry_run: Annotated[bool, Option("--dry-run", help="Report images, disk and hours; write nothing.")] = False,
    json: o.Json = False,
    where: o.Cluster,
) -> None:
    """Fill the feature store."""
    from planktonray.outputs.results import to_json
    from planktonray.outputs.status import size_text

    given = extraction.keywords() | vars(where)
    if not dry_run:
        result = planktonray.extract(store, archives or (), **given)
        summary = vars(result) | {"failed": len(result.failed)}
        print(to_json(summary) if json else f"{result.images:,} images extracted.")
        exit_if_failed(result.failed)
        return
    cost = planktonray.estimate(store, archives or (), **given)
    speed = f" at {cost.images_per_second:,.0f} images/s on {cost.actors} actors" if cost.images else ""
    text = f"{cost.feature_set}: about {cost.images:,} images ({cost.bins:,} bins), {size_text(cost.bytes)} of disk"
    print(to_json(asdict(cost)) if json else f"{text}, {cost.hours:.3g} hours{speed}.")


@command
def score(
    store: o.Store,
    bank: o.Bank = None,
    *,
    where: o.Cluster,
) -> None:
    """Score what the bank has not scored."""
    print(f"{planktonray.score(store, bank=bank, **vars(where)):,} images scored.")
