"""site and retrain."""

from typing import Annotated

from typer import Argument, Option

import planktonray
from planktonray.cli import options as o
from planktonray.cli.options import app
from planktonray.cli.stages import finish_run


@app.command()
def site(
    config: Annotated[str, Argument(metavar="FILE", help="A TOML file of sources and settings.")],
    fail_on_new: o.FailOnNew = False,
    address: o.Address = None,
) -> None:
    """Catch up with the sources and settings of a TOML file."""
    finish_run(planktonray.site(config, address=address), fail_on_new)


@app.command()
def retrain(
    store: o.Store,
    features: o.Features = None,
    detector: o.Detector = None,
    tune: Annotated[bool, Option("--tune", help="Give the candidate a newly tuned backbone.")] = False,
    epochs: o.Epochs = None,
    minutes: o.Minutes = 25,
    address: o.Address = None,
    wait: o.Wait = 60,
) -> None:
    """Train on all years so far, adopt the bank if it is no worse, rescore, and evaluate across years."""
    from planktonray.outputs.evaluations import evaluation_text

    result = planktonray.retrain(
        store,
        features=features,
        detector=detector,
        tune=tune,
        epochs=epochs,
        minutes=minutes,
        address=address,
        wait=wait,
    )
    if result.across_years:
        print(evaluation_text({"cells": result.across_years}), end="\n\n")
    if found := result.comparison:
        figures = ", ".join(f"{name} {value:.3f}" for name, value in found.sensitivity.items())
        print(f"Sensitivity on {found.images:,} test images{f' of {found.year}' if found.year else ''}: {figures}.")
    print(f"{result.current} is current. {result.scored:,} images scored.")
