"""tune."""

from typing import Annotated

from typer import Option

import planktonray
from planktonray.cli import options as o
from planktonray.cli.options import app

_ENDINGS = {
    "schedule": "",
    "time": " The time budget shortened the schedule; --minutes gives it longer.",
    "validation": " It stopped early, since the validation results got worse.",
}


@app.command()
def tune(
    store: o.Store,
    name: Annotated[str, Option(help="The new feature set's name. `--features NAME` then selects it.")],
    labels: o.Labels = None,
    features: Annotated[str, Option(help="The backbone to start from: compact[:TIMM_MODEL].")] = "compact",
    weights: o.Weights = None,
    unknown: o.Unknown = "",
    years: o.Years = None,
    epochs: o.Epochs = None,
    minutes: o.Minutes = 25,
    max_per_class: Annotated[int, Option(help="Training images drawn from each class.")] = 20_000,
    seed: Annotated[int, Option(help="Seed of everything random.")] = 0,
    label_map: o.LabelMap = None,
    workers: Annotated[int | None, Option(help="Default: one on CPUs, else as many GPUs as help.")] = None,
    threads: Annotated[int | None, Option(help="CPUs for each worker.")] = None,
    gpus: Annotated[float | None, Option(help="GPUs for each worker, 0 or 1. Default: 1 if there are any.")] = None,
    json: o.Json = False,
    address: o.Address = None,
    wait: o.Wait = 60,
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
        epochs=epochs,
        minutes=minutes,
        max_per_class=max_per_class,
        seed=seed,
        label_map=label_map,
        resources=planktonray.Resources(workers, threads, gpus),
        address=address,
        wait=wait,
    )
    accuracy = "" if result["accuracy"] is None else f" Validation accuracy: {result['accuracy']:.3f}."
    text = (
        f"Tuned {result['name']} on {result['images']:,} images of {len(result['classes'])} classes "
        f"in {result['seconds']:,} s.{accuracy}{_ENDINGS[result['ended']]} Select it with --features {result['name']}."
    )
    print(to_json(result, 2) if json else text)
