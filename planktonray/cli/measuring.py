"""evaluate and sweep."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import BadParameter, Option

import planktonray
from planktonray.cli import options as o
from planktonray.cli.options import app


@app.command()
def evaluate(
    store: o.Store,
    features: o.Features = None,
    detector: o.Detector = None,
    across_years: Annotated[
        bool, Option("--across-years", help="Train on each year, test on it and each later one.")
    ] = False,
    years: o.Years = None,
    unknown: o.Unknown = "",
    accept: o.Accept = None,
    contamination: o.Contamination = None,
    components: o.Components = None,
    max_per_class: o.MaxPerClass = None,
    seed: o.Seed = None,
    label_map: o.LabelMap = None,
    folds: o.Folds = 24,
    refit_projection: o.RefitProjection = False,
    json: o.Json = False,
    address: o.Address = None,
    wait: o.Wait = 60,
) -> None:
    """Fit a bank and measure it on the test images."""
    from planktonray.outputs.evaluations import evaluation_text
    from planktonray.outputs.results import to_json

    result = planktonray.evaluate(
        store,
        features=features,
        detector=detector,
        across_years=across_years,
        years=years,
        unknown=unknown,
        accept=accept,
        contamination=contamination,
        components=components,
        max_per_class=max_per_class,
        seed=seed,
        label_map=label_map,
        folds=folds,
        refit_projection=refit_projection,
        address=address,
        wait=wait,
    )
    print(to_json(result, 2) if json else evaluation_text(result))


@app.command()
def sweep(
    store: o.Store,
    features: Annotated[list[str] | None, Option(help="Feature sets, with commas or repeated.")] = None,
    detector: Annotated[list[str] | None, Option(help="Detectors. Default: the paper's four.")] = None,
    contamination: Annotated[list[str] | None, Option(help="Default: 0.01,0.05,0.075,0.1,0.15.")] = None,
    components: Annotated[
        list[str] | None,
        Option(help="PCA sizes, or none. Default: 50, then 10,20,100,200,none for the best detector."),
    ] = None,
    folds: o.Folds = 24,
    refit_projection: o.RefitProjection = False,
    json: o.Json = False,
    address: o.Address = None,
    wait: o.Wait = 60,
) -> None:
    """Compare detectors, contamination, PCA sizes and feature sets on the validation images."""
    from planktonray.outputs.evaluations import sweep_text
    from planktonray.outputs.results import to_json

    grid = {
        "detectors": detector,
        "contaminations": _numbers(contamination, float),
        "components": _numbers(components, int),
    }
    given: dict[str, Any] = {name: values for name, values in grid.items() if values}
    results = planktonray.sweep(
        store,
        features=features or (),
        folds=folds,
        refit_projection=refit_projection,
        address=address,
        wait=wait,
        **given,
    )
    print(to_json(results, 2) if json else sweep_text(results))


def _numbers(texts: list[str] | None, kind: Callable[[str], Any]) -> list[Any]:
    try:
        return [kind(part.lower().replace("none", "0")) for text in texts or () for part in text.split(",")]
    except ValueError as error:
        raise BadParameter(f"expected numbers with commas between them: {error}") from None
