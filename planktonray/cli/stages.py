"""demo, run, extract, train and score."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import planktonray
from planktonray.cli import options as o
from planktonray.cli.monitoring import episodes_text
from planktonray.cli.options import app, exit_if_failed

if TYPE_CHECKING:
    from planktonray.api.stages import Run


@app.command()
def demo(
    folder: Annotated[str, Argument(metavar="[DIR]")] = "planktonray-demo",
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


@app.command()
def run(
    store: o.Store,
    archives: o.Archives = None,
    labels: o.Labels = None,
    features: o.Features = None,
    detector: o.Detector = None,
    accept: o.Accept = None,
    label_map: o.LabelMap = None,
    watch: o.Watch = None,
    fail_on_new: o.FailOnNew = False,
    weights: o.Weights = None,
    since: o.Since = None,
    until: o.Until = None,
    instruments: o.Instruments = None,
    skip_folders: o.SkipFolders = None,
    actors: o.Actors = None,
    threads: o.Threads = None,
    gpus: o.Gpus = None,
    address: o.Address = None,
    wait: o.Wait = 60,
) -> None:
    """Extract, train and score: only what is missing."""
    result = planktonray.run(
        store,
        archives or (),
        labels=labels or (),
        features=features,
        detector=detector,
        accept=accept,
        label_map=label_map,
        watch=watch,
        weights=weights,
        since=since,
        until=until,
        instruments=instruments or (),
        skip_folders=skip_folders,
        resources=planktonray.Resources(actors, threads, gpus),
        address=address,
        wait=wait,
    )
    finish_run(result, fail_on_new)


def finish_run(result: "Run", fail_on_new: bool) -> None:
    scored = f", {result.scored:,} scored with {result.bank}" if result.bank else ""
    print(f"{result.extraction.images:,} images extracted{scored}.")
    if result.new_alerts:
        print(f"New alert episodes:\n{episodes_text(result.new_alerts)}")
    try:
        exit_if_failed(result.extraction.failed)
    finally:  # an episode is new only once, whereas a failure is reported again by the next run
        if fail_on_new and result.new_alerts:
            raise Exit(o.EXIT_NEW_ALERT)


@app.command()
def extract(
    store: o.Store,
    archives: o.Archives = None,
    labels: o.Labels = None,
    features: o.Features = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Report images, disk and hours; write nothing.")] = False,
    weights: o.Weights = None,
    since: o.Since = None,
    until: o.Until = None,
    instruments: o.Instruments = None,
    skip_folders: o.SkipFolders = None,
    actors: o.Actors = None,
    threads: o.Threads = None,
    gpus: o.Gpus = None,
    address: o.Address = None,
    wait: o.Wait = 60,
    json: o.Json = False,
) -> None:
    """Fill the feature store."""
    from planktonray.outputs.results import to_json
    from planktonray.outputs.status import size_text

    given: dict[str, Any] = {
        "labels": labels or (),
        "features": features,
        "weights": weights,
        "since": since,
        "until": until,
        "instruments": instruments or (),
        "skip_folders": skip_folders,
        "resources": planktonray.Resources(actors, threads, gpus),
        "address": address,
        "wait": wait,
    }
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


@app.command()
def train(
    store: o.Store,
    features: o.Features = None,
    detector: o.Detector = None,
    years: o.Years = None,
    bank: Annotated[str | None, Option(metavar="NAME", help="A name for the new bank.")] = None,
    accept: o.Accept = None,
    balanced: Annotated[
        bool, Option("--balanced", help="Use the paper's threshold, where sensitivity equals specificity.")
    ] = False,
    contamination: o.Contamination = None,
    components: o.Components = None,
    max_per_class: o.MaxPerClass = None,
    seed: o.Seed = None,
    label_map: o.LabelMap = None,
    refit: Annotated[bool, Option("--refit", help="Fit everything anew, even if only classes were added.")] = False,
    address: o.Address = None,
    wait: o.Wait = 60,
) -> None:
    """Fit a bank and make it current."""
    name = planktonray.train(
        store,
        features=features,
        detector=detector,
        years=years,
        bank=bank,
        accept=accept,
        balanced=balanced,
        contamination=contamination,
        components=components,
        max_per_class=max_per_class,
        seed=seed,
        label_map=label_map,
        refit=refit,
        address=address,
        wait=wait,
    )
    print(name)


@app.command()
def score(
    store: o.Store,
    bank: o.Bank = None,
    address: o.Address = None,
    wait: o.Wait = 60,
) -> None:
    """Score what the bank has not scored."""
    print(f"{planktonray.score(store, bank=bank, address=address, wait=wait):,} images scored.")
