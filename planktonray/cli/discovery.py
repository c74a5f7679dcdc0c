"""discover and similar."""

import sys
from typing import Annotated

from typer import Argument, Option

import planktonray
from planktonray import defaults
from planktonray.cli import options as o
from planktonray.cli.app import command


@command
def discover(
    store: o.Store,
    groups: Annotated[
        int | None, Option(help=f"How many. Default: up to {defaults.GROUPS}, or {defaults.SPLIT_INTO} in a split.")
    ] = None,
    of_class: Annotated[str | None, Option("--class", metavar="NAME", help="Only this class, or `anomaly`.")] = None,
    split: Annotated[int | None, Option(metavar="ID", help="Split this group.")] = None,
    anew: Annotated[bool, Option("--anew", help="Make new groups, with new ids.")] = False,
    features: o.Features = None,
    form: o.Form = "table",
    *,
    where: o.Cluster,
) -> None:
    """Group the archive's images by likeness. It needs no labels."""
    from planktonray.outputs.results import write_result

    found = planktonray.discover(
        store, groups=groups, of_class=of_class, split=split, anew=anew, features=features, **vars(where)
    )
    write_result((found.drop_columns("examples") if form == "table" else found).to_reader(), form, sys.stdout.buffer)


@command
def similar(
    store: o.Store,
    examples: Annotated[list[str], Argument(metavar="EXAMPLE...", help="Image ids or image files.")],
    count: Annotated[int, Option("--count", "-n")] = defaults.LOOK_ALIKES,
    since: o.Since = None,
    until: o.Until = None,
    features: o.Features = None,
    form: o.Form = "table",
    address: o.Address = None,
) -> None:
    """Find look-alikes of some images."""
    from planktonray.outputs.results import write_result

    found = planktonray.similar(
        store, examples, count=count, since=since, until=until, features=features, address=address
    )
    write_result(found.to_reader(), form, sys.stdout.buffer)
