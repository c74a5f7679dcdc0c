"""Looking after a store."""

from typing import Unpack

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import Locations, Names, job
from planktonray.cluster.session import ClusterOptions
from planktonray.errors import InputError
from planktonray.pipeline.alerts.stage import update_alerts
from planktonray.pipeline.audits.results import refresh_audits
from planktonray.pipeline.banks import find_bank, make_current
from planktonray.pipeline.discovery.groups import assign_groups
from planktonray.pipeline.scoring.adjust import adjust
from planktonray.pipeline.upkeep import optimize as optimizing
from planktonray.pipeline.upkeep import remove as removing
from planktonray.pipeline.upkeep import repair as repairing
from planktonray.pipeline.upkeep.inbox import holding
from planktonray.pipeline.upkeep.optimize import Optimization
from planktonray.pipeline.upkeep.remove import Removal, Targets
from planktonray.pipeline.upkeep.repair import Repair
from planktonray.records import Location
from planktonray.store.storage import Store
from planktonray.store.writer import writer_for_dry_run


def optimize(
    store: Location, *, grace_hours: float = defaults.GRACE_HOURS, **where: Unpack[ClusterOptions]
) -> Optimization:
    """Merge small files, and remove those that have been dead for `grace_hours`."""
    with job(store, where) as (writer, cluster):
        return optimizing.optimize(writer, cluster, grace_hours)


def use_bank(store: Location, bank: str) -> None:
    """Make an earlier bank current again. `run` keeps it until the labels change."""
    with holding(Store(store)) as writer:
        make_current(writer, find_bank(writer.manifest, bank), rejected=writer.manifest.current_bank)


def remove(
    store: Location,
    *,
    source: Locations = (),
    role: str | None = None,
    bank: Names = (),
    features: Names = (),
    import_id: Names = (),
    audit: Names = (),
    dry_run: bool = False,
    **where: Unpack[ClusterOptions],
) -> Removal:
    """Take things back: all of them, or on an error none. `role` is `archive` or `labels`, and limits `source`."""
    sources = tuple(dict.fromkeys(arguments.locations(source)))
    named = [tuple(dict.fromkeys(arguments.names(given))) for given in (bank, features, import_id, audit)]
    if not (sources or any(named)):
        raise InputError("Name a source, bank, feature set, import or audit to remove.")
    if role and not (sources and role in ("archive", "labels")):
        raise InputError("A role is `archive` or `labels`, and needs a source.")
    targets = Targets(sources, role, *named)
    if dry_run:
        (opened := Store(store)).manifest()
        with writer_for_dry_run(opened) as writer:
            return removing.remove(writer, targets)
    with job(store, where) as (writer, cluster):
        removal = removing.remove(writer, targets)
        if writer.manifest.select("banks", removal.current_bank or ""):
            adjust(writer, cluster, str(removal.current_bank))
        assign_groups(writer, cluster)
        if not removal.current_bank or writer.manifest.select("banks", removal.current_bank):
            update_alerts(writer, cluster.map)
        refresh_audits(writer)
        return removal


def repair(store: Location, *, quick: bool = False) -> Repair:
    """Drop lost and damaged files, so that `run` makes them again. `quick` compares sizes only."""
    return repairing.repair(Store(store), quick)
