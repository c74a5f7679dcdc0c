"""sizes, scale and classes."""

from typing import Annotated

from typer import Argument, Option

import planktonray
from planktonray.cli import options as o
from planktonray.cli.app import command, exit_if_failed, named
from planktonray.log import log


@command
def sizes(
    store: o.Store,
    source: Annotated[str, Argument(metavar="PATH", help="_features_v4.csv or _fea_v*.csv files, or their folder.")],
    *,
    where: o.Cluster,
) -> None:
    """Import sizes that ifcb-features or ifcb-analysis has measured."""
    done = planktonray.import_sizes(store, source, **vars(where))
    print(f"{done.read:,} sizes. {done.waiting:,} of their bins are not in the store yet.{named(done)}")
    exit_if_failed(done.failed, listed=False)


@command
def scale(
    store: o.Store,
    px_per_um: Annotated[float, Option(help="Pixels per micrometre, such as 3.4 or 2.77.")],
    instruments: o.Instruments = None,
    since: o.Since = None,
    until: o.Until = None,
) -> None:
    """Set the pixel scale, for some instruments and a period, or for all images."""
    from planktonray.outputs.results import format_table

    scales = planktonray.set_scale(store, px_per_um, instruments=instruments or (), since=since, until=until)
    rows = (
        [one["instrument"] or "all", one["since"], one["until"], one["px_per_um"], 1 / one["px_per_um"]]
        for one in scales
    )
    print(format_table(["instrument", "from", "before", "px_per_um", "um_per_px"], rows, ".4g"))


@command
def classes(
    store: o.Store,
    table: Annotated[
        str, Argument(metavar="FILE", help="class, carbon_group, and optionally parent, scientific_name.")
    ],
) -> None:
    """Say what each class is, for carbon."""
    if lacking := planktonray.set_classes(store, table):
        log.warning(f"These classes have no carbon group, so their carbon is null: {', '.join(lacking)}.")
