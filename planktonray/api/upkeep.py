"""Looking after a store."""

from planktonray.api.arguments import job
from planktonray.pipeline import optimize as optimizing
from planktonray.pipeline import train as training
from planktonray.pipeline.optimize import Optimization
from planktonray.records import Location
from planktonray.store.storage import Store
from planktonray.store.writer import writing


def optimize(store: Location, *, grace_hours: float = 24, address: str | None = None, wait: float = 60) -> Optimization:
    """Merge small files, and remove those that have been dead for `grace_hours`."""
    with job(store, address, wait) as (writer, cluster):
        return optimizing.optimize(writer, cluster, grace_hours)


def use_bank(store: Location, bank: str) -> None:
    """Make an earlier bank current again. `run` keeps it until the labels change."""
    with writing(Store(store)) as writer:
        training.make_current(writer, training.find_bank(writer.manifest, bank))
