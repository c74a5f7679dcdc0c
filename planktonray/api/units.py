"""Sizes and what they mean: importing them, the pixel scale, and the class table."""

from datetime import date
from typing import Unpack

from planktonray.api import arguments
from planktonray.api.arguments import Names, job
from planktonray.cluster.session import ClusterOptions
from planktonray.errors import require
from planktonray.log import log
from planktonray.pipeline.extract.products import import_products
from planktonray.pipeline.upkeep.inbox import holding
from planktonray.records import Imported, Location, Row
from planktonray.sources.locations import absolute
from planktonray.sources.products import find_products
from planktonray.sources.tables.class_table import read_class_table
from planktonray.store.sql.units import units_advice
from planktonray.store.storage import Store
from planktonray.store.writer import Writer


def import_sizes(store: Location, source: Location, **where: Unpack[ClusterOptions]) -> Imported:
    """From a `_features_v4.csv` or `_fea_v*.csv` file, or a folder or zip of them. `waiting` counts bins."""
    files = find_products(absolute(source), "sizes")
    with job(store, where) as (writer, cluster):
        done = import_products(writer, cluster, "sizes", files, absolute(source))
        _advise(writer)
        return done


def set_scale(
    store: Location,
    px_per_um: float,
    *,
    instruments: Names = (),
    since: str | date | None = None,
    until: str | date | None = None,
) -> list[Row]:
    """For these instruments, or all images, and this period. It overrides earlier settings there. Returns them all."""
    chosen = arguments.selection(since, until, instruments)
    checks = {
        "A scale lies between 0.001 and 1,000 pixels per micrometre.": 1e-3 <= px_per_um <= 1e3,
        "The period ends before it starts.": not (chosen.since and chosen.until and chosen.until <= chosen.since),
    }
    require(checks)
    period = {"since": chosen.since and str(chosen.since), "until": chosen.until and str(chosen.until)}
    places = [{"instrument": name} | period for name in chosen.instruments or [None]]
    with holding(Store(store)) as writer:
        kept = [
            one
            for one in writer.manifest.options.get("scales", [])
            if {key: one[key] for key in places[0]} not in places
        ]
        _use(writer, "scales", scales := kept + [place | {"px_per_um": float(px_per_um)} for place in places])
        return scales


def set_classes(store: Location, table: Location) -> list[str]:
    """Replace the class table. Returns the current bank's classes that it gives no carbon group."""
    rows = read_class_table(absolute(table))
    with holding(Store(store)) as writer:
        _use(writer, "classes", rows)
        bank = writer.manifest.banks.get(writer.manifest.current_bank or "")
    grouped = {row["class"].lower() for row in rows if row["carbon_group"]}
    return [name for name in (bank.classes if bank else ()) if name.lower() not in grouped]


def _use(writer: Writer, option: str, value: list[Row]) -> None:
    if value != writer.manifest.options.get(option):
        writer.keep_option(option, value)
        if writer.manifest.select("sizes"):
            writer.recount()
    _advise(writer)


def _advise(writer: Writer) -> None:
    if advice := units_advice(writer.manifest):
        log.warning(advice)
