"""Looking after a store."""

from typing import Unpack

from planktonray import defaults
from planktonray.api.arguments import job
from planktonray.cluster.session import ClusterOptions
from planktonray.pipeline import optimize as optimizing
from planktonray.pipeline.banks import find_bank, make_current
from planktonray.pipeline.optimize import Optimization
from planktonray.records import Location
from planktonray.store.storage import Store
from planktonray.store.writer import writing


def optimize(
    store: Location, *, grace_hours: float = defaults.GRACE_HOURS, **where: Unpack[ClusterOptions]
) -> Optimization:
    """Merge small files, and remove those that have been dead for `grace_hours`."""
    with job(store, where) as (writer, cluster):
        return optimizing.optimize(writer, cluster, grace_hours)


def use_bank(store: Location, bank: str) -> None:
    """Make an earlier bank current again. `run` keeps it until the labels change."""
    with writing(Store(store)) as writer:
        make_current(writer, find_bank(writer.manifest, bank))
