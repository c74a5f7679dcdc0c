"""evaluate, sweep and audit."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

from typer import BadParameter, Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import command, exit_if_failed
from planktonray.detectors.settings import SWEPT_DETECTORS
from planktonray.log import log


@command
def evaluate(
    store: o.Store,
    bank: Annotated[str | None, Option(metavar="NAME", help="Measure this bank, at its own thresholds.")] = None,
    features: o.Features = None,
    across_years: Annotated[
        bool, Option("--across-years", help="Train on each year, test on it and each later one.")
    ] = False,
    years: o.Years = None,
    unknown: o.Unknown = "",
    label_map: o.LabelMap = None,
    json: o.Json = False,
    *,
    settings: o.BankSettings,
    folding: o.Folding,
    where: o.Cluster,
) -> None:
    """Fit a bank and measure it on the test images."""
    from planktonray.outputs.evaluations import evaluation_text
    from planktonray.outputs.results import to_json

    result = planktonray.evaluate(
        store,
        bank=bank,
        features=features,
        across_years=across_years,
        years=years,
        unknown=unknown,
        label_map=label_map,
        **vars(settings),
        **vars(folding),
        **vars(where),
    )
    print(to_json(result, 2) if json else evaluation_text(result))


@command
def sweep(
    store: o.Store,
    features: Annotated[list[str] | None, Option(help="Feature sets, with commas or repeated.")] = None,
    detector: Annotated[list[str] | None, Option(help=f"Default: {','.join(SWEPT_DETECTORS)}.")] = None,
    contamination: Annotated[
        list[str] | None, Option(help=f"Default: {','.join(map(str, defaults.SWEPT_CONTAMINATIONS))}.")
    ] = None,
    components: Annotated[
        list[str] | None,
        Option(help=f"PCA sizes, or none. Default: {defaults.COMPONENTS}, then others for the best detector."),
    ] = None,
    json: o.Json = False,
    *,
    folding: o.Folding,
    where: o.Cluster,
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
        **vars(folding),
        **vars(where),
        **given,
    )
    print(to_json(results, 2) if json else sweep_text(results))


@command
def audit(
    store: o.Store,
    site: Annotated[
        str | None, Option("--site", "--instrument", help="Its name or its instrument, if there are several.")
    ] = None,
    since: o.Since = None,
    until: o.Until = None,
    size: Annotated[int, Option(help="Images to draw.")] = defaults.AUDIT_SIZE,
    seed: Annotated[int, Option(help="Another seed draws another audit.")] = defaults.SEED,
    output: Annotated[str | None, Option(metavar="DIR", help="Write the images and the table here.")] = None,
    *,
    where: o.Cluster,
) -> None:
    """Draw a random sample for an expert to check, as a table to fill in and give to `label`."""
    from planktonray.outputs.audit_sheets import write_audit_folder, write_audit_table

    drawn = planktonray.audit(store, site=site, since=since, until=until, size=size, seed=seed, **vars(where))
    unread = write_audit_folder(store, drawn, output) if output else ()
    if not output:
        write_audit_table(drawn, sys.stdout.buffer)
    log.info(
        f"{drawn['audit_id'][0]} has {len(drawn):,} images. Label them in this order, passing over none, and give "
        "the table to `planktonray label`. The abundances view then has the result."
    )
    exit_if_failed(unread)


def _numbers(texts: list[str] | None, kind: Callable[[str], Any]) -> list[Any]:
    try:
        return [kind(part.lower().replace("none", "0")) for text in texts or () for part in text.split(",")]
    except ValueError as error:
        raise BadParameter(f"expected numbers with commas between them: {error}") from None
