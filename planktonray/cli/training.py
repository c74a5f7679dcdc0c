"""train, retrain and tune."""

from typing import Annotated, Any

from typer import Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import command

_ENDINGS = {
    "schedule": "",
    "time": " The time budget shortened the schedule; --minutes gives it longer.",
    "validation": " It stopped early, since the validation results got worse.",
}


@command
def train(
    store: o.Store,
    *,
    features: o.Features = None,
    years: o.Years = None,
    bank: Annotated[str | None, Option(metavar="NAME", help="A name for the new bank.")] = None,
    settings: o.BankSettings,
    balanced: Annotated[
        bool, Option("--balanced", help="Use the paper's threshold, where sensitivity equals specificity.")
    ] = False,
    label_map: o.LabelMap = None,
    refit: Annotated[bool, Option("--refit", help="Fit everything anew, even if only classes were added.")] = False,
    where: o.Cluster,
) -> None:
    """Fit a bank and make it current."""
    given = vars(settings) | vars(where)
    print(
        planktonray.train(
            store,
            features=features,
            years=years,
            bank=bank,
            label_map=label_map,
            refit=refit,
            balanced=balanced,
            **given,
        )
    )


@command
def retrain(
    store: o.Store,
    *,
    features: o.Features = None,
    detector: o.Detector = None,
    tune: Annotated[bool, Option("--tune", help="Give the candidate a newly tuned backbone.")] = False,
    adopt: Annotated[bool, Option(help="--no-adopt only measures the candidate, in the comparisons view.")] = True,
    actors: o.Actors = None,
    threads: o.Threads = None,
    gpus: o.Gpus = None,
    schedule: o.Schedule,
    where: o.Cluster,
) -> None:
    """Train on all years so far, adopt the bank if it does better, rescore, and evaluate across years."""
    from planktonray.outputs.evaluations import evaluation_text

    given: dict[str, Any] = vars(schedule) | vars(where) | {"resources": planktonray.Resources(actors, threads, gpus)}
    result = planktonray.retrain(store, features=features, detector=detector, tune=tune, adopt=adopt, **given)
    if result.across_years:
        print(evaluation_text({"cells": result.across_years}), end="\n\n")
    if found := result.comparison:
        figures = ", ".join(f"{name} {value:.3f}" for name, value in found.sensitivity.items())
        print(
            f"Sensitivity on {found.images:,} test images{f' from {found.year} on' if found.year else ''}: {figures}."
        )
        if not found.is_conclusive:
            print(f"That is too few to tell. `planktonray banks --use {result.candidate}` adopts it regardless.")
    if not adopt and result.candidate != result.current:
        print(f"{result.candidate} is the candidate. `planktonray banks --use {result.candidate}` adopts it.")
    if result.current:
        print(f"{result.current} is current. {result.scored:,} images scored.")


@command
def tune(
    store: o.Store,
    *,
    name: Annotated[str, Option(help="The new feature set's name. `--features NAME` then selects it.")],
    labels: o.Labels = None,
    features: Annotated[str, Option(help="The backbone to start from: compact[:TIMM_MODEL].")] = defaults.FEATURES,
    weights: o.Weights = None,
    unknown: o.Unknown = "",
    years: o.Years = None,
    schedule: o.Schedule,
    max_per_class: Annotated[int, Option(help="Training images drawn from each class.")] = defaults.TUNE_MAX_PER_CLASS,
    seed: Annotated[int, Option(help="Seed of everything random.")] = defaults.SEED,
    unlabelled: Annotated[
        int,
        Option(help="Also learn from this many archive images for each labelled one, under their predicted classes."),
    ] = 0,
    from_store: Annotated[
        str | None, Option("--from", metavar="STORE", help="Copy the tuned set of this name from another store.")
    ] = None,
    label_map: o.LabelMap = None,
    workers: Annotated[int | None, Option(help="Default: one on CPUs, else as many GPUs as help.")] = None,
    threads: Annotated[int | None, Option(help="CPUs for each worker.")] = None,
    gpus: Annotated[float | None, Option(help="GPUs for each worker, 0 or 1. Default: 1 if there are any.")] = None,
    json: o.Json = False,
    where: o.Cluster,
) -> None:
    """Fine-tune the backbone on the store's labels, as a new feature set."""
    from planktonray.outputs.results import to_json

    result = planktonray.tune(
        store,
        name,
        labels=labels or (),
        features=features,
        weights=weights,
        unknown=unknown,
        years=years,
        max_per_class=max_per_class,
        seed=seed,
        unlabelled=unlabelled,
        from_store=from_store,
        label_map=label_map,
        resources=planktonray.Resources(workers, threads, gpus),
        **vars(schedule),
        **vars(where),
    )
    accuracy = "" if result["accuracy"] is None else f" Validation accuracy: {result['accuracy']:.3f}."
    text = (
        f"Tuned {result['name']} on {result['images']:,} images of {len(result['classes'])} classes "
        f"in {result['seconds']:,} s.{accuracy}{_ENDINGS[result['ended']]} Select it with --features {result['name']}."
    )
    print(to_json(result, 2) if json else text)
