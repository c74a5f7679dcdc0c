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
from planktonray.records import ANOMALY, Imported, Location, Row, class_key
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
    """For these instruments, or all images, and this period, over earlier settings. Returns those in force."""
    chosen = arguments.selection(since, until, instruments)
    checks = {
        "A scale lies between 0.001 and 1,000 pixels per micrometre.": 1e-3 <= px_per_um <= 1e3,
        "The period ends before it starts.": not (chosen.since and chosen.until and chosen.until <= chosen.since),
    }
    require(checks)
    period = {"since": chosen.since and str(chosen.since), "until": chosen.until and str(chosen.until)}
    places = [{"instrument": name} | period for name in chosen.instruments or [None]]
    with holding(Store(store)) as writer:
        present = writer.read("bins", columns=["instrument"])["instrument"].unique().to_pylist()
        if present and (absent := [name for name in chosen.instruments if name not in present]):
            log.warning(f"The store has no bin of {', '.join(absent)} yet.")
        earlier = writer.manifest.options.get("scales", [])
        kept = [one for one in earlier if not any(_covers(place, one) for place in places)]
        _use(writer, "scales", scales := kept + [place | {"px_per_um": float(px_per_um)} for place in places])
        return scales


def _covers(new: Row, old: Row) -> bool:
    starts_first = not new["since"] or new["since"] <= (old["since"] or "")
    ends_last = not new["until"] or (old["until"] and old["until"] <= new["until"])
    return bool(new["instrument"] in (None, old["instrument"]) and starts_first and ends_last)


def set_classes(store: Location, table: Location) -> list[str]:
    """Replace the class table. Returns the current bank's classes that it gives no carbon group."""
    rows = read_class_table(absolute(table))
    with holding(Store(store)) as writer:
        _use(writer, "classes", rows)
        bank = writer.manifest.banks.get(writer.manifest.current_bank or "")
    classes, grouped = bank.classes if bank else [], {class_key(row["class"]) for row in rows if row["carbon_group"]}
    known = {*map(class_key, classes), ANOMALY}
    if bank and (others := [row["class"] for row in rows if class_key(row["class"]) not in known]):
        log.warning(f"The bank has no class named {', '.join(others)}.")
    return [name for name in classes if class_key(name) not in grouped]


def _use(writer: Writer, option: str, value: list[Row]) -> None:
    if value != writer.manifest.options.get(option):
        writer.keep_option(option, value)
        if writer.manifest.select("sizes"):
            writer.recount()
    _advise(writer)


def _advise(writer: Writer) -> None:
    if advice := units_advice(writer.manifest):
        log.warning(advice)
