"""Catching a store or an archive that only the driver can see."""

from collections.abc import Sequence

from planktonray.cluster.session import Cluster
from planktonray.errors import InputError, StoreError
from planktonray.sources.locations import exists
from planktonray.store.storage import Store

_ADVICE = "Use a path that every node has mounted, or an s3:// URL."


def check_visible(cluster: Cluster, store: Store, sources: Sequence[str] = ()) -> None:
    if cluster.address != "local" or (not cluster.is_asleep and len(cluster.nodes()) > 1):
        cluster.on_each_node(_check, (store, store.versions()[-1], sources))


def require_visible(store: Store, where: str, version: int = 0) -> None:
    if max(store.versions(), default=-1) < version:
        raise StoreError(f"The store {store.location} cannot be seen from {where}. {_ADVICE}")


def _check(expected: tuple[Store, int, Sequence[str]], node: str) -> None:
    store, version, sources = expected
    require_visible(store, f"node {node}", version)
    for source in sources:
        if not exists(source):
            raise InputError(f"{source} cannot be seen from node {node}. {_ADVICE}")
