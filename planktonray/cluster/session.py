"""The connection to Ray, made on first use, and tasks run on it."""

import logging
import os
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import length_hint
from types import ModuleType
from typing import Any, TypedDict

from threadpoolctl import threadpool_limits

from planktonray import defaults
from planktonray.cluster.allocation import allowed_cpus
from planktonray.cluster.private import keeping_sigterm, private_ray, restore_home
from planktonray.errors import ClusterError, PlanktonrayError

_RAY_START_SECONDS = 8  # with its workers' imports
_MOST_THREADS = 8  # more would mostly wait for the GIL


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    cpus: float
    gpus: float
    memory: float


class ClusterOptions(TypedDict, total=False):
    """The keyword arguments of every function that may use Ray."""

    address: str | None
    wait: float


class Cluster(ExitStack):
    """The cluster at `address`, else at RAY_ADDRESS (which Ray sets in a job), else a private local one."""

    def __init__(self, address: str | None = None, wait: float = defaults.WAIT_SECONDS) -> None:
        super().__init__()
        self.address = address or os.environ.get("RAY_ADDRESS") or "local"
        self.wait = wait  # seconds for an autoscaler to bring what a request needs
        self.is_private = False

    @property
    def is_asleep(self) -> bool:
        """Whether work for Ray would first have to start a private one."""
        return self.address == "local" and not ("ray" in sys.modules and sys.modules["ray"].is_initialized())

    @property
    def is_own(self) -> bool:
        """Whether Ray, if it runs at all, was started for this job alone."""
        return self.is_private or self.is_asleep

    @property
    def ray(self) -> ModuleType:
        # Under `uv run`, Ray would upload the working directory and reinstall it for every worker.
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
        import ray

        if ray.is_initialized():
            return ray
        if self.address == "local":
            self.enter_context(private_ray())
            self.is_private = True
            return ray
        try:
            _check_reachable(self.address)
            with keeping_sigterm():
                ray.init(address=self.address, log_to_driver=False, logging_level=logging.CRITICAL)
        except Exception as error:
            raise ClusterError(f"Cannot join the Ray cluster at {self.address}: {error}") from None
        self.callback(ray.shutdown)
        return ray

    def nodes(self) -> list[Node]:
        return [
            Node(
                node["NodeID"],
                node["NodeManagerAddress"],
                *(node["Resources"].get(k, 0) for k in ("CPU", "GPU", "memory")),
            )
            for node in self.ray.nodes()
            if node["Alive"]
        ]

    def require(self, cpus: float, gpus: float = 0) -> Callable[[], None]:
        """A check to call while waiting. It raises once no node has fitted the request for too long."""
        fitted = time.monotonic()

        def check() -> None:
            nonlocal fitted
            if any(node.cpus >= cpus and node.gpus >= gpus for node in self.nodes()):
                fitted = time.monotonic()
            elif self.is_private or time.monotonic() - fitted > self.wait:
                need = f"{cpus:g} CPU" + (f" and {gpus:g} GPU" if gpus else "")
                hint = "" if self.is_private else f" None joined in {self.wait:g} s; --wait gives an autoscaler longer."
                raise ClusterError(f"No node has {need}.{hint}")

        return check

    def map(self, function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> Iterator[Any]:
        """Yield `function(shared, item)` in order. Ray is not started for what this process finishes sooner."""
        items, spent, done = iter(items), 0.0, 0
        if self.is_asleep:
            for item in items:
                started = time.monotonic()
                result = function(shared, item)
                spent, done = spent + time.monotonic() - started, done + 1
                yield result
                # Where the number left is unknown, as many again are expected. The first seconds go on imports.
                left = length_hint(items, done)
                cores = max(1, min(left, allowed_cpus()))
                saved = spent / done * left * (1 - 1 / cores)
                if spent > 2 and saved > _RAY_START_SECONDS:
                    break
        yield from self._map_as_tasks(function, shared, items)

    def map_threaded(self, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any]) -> Iterator[Any]:
        """As `map`, for work that seldom holds the GIL. On a small machine, threads spare it the start of Ray."""
        if not self.is_asleep or not 1 < allowed_cpus() <= _MOST_THREADS or len(items) < 2:
            yield from self.map(function, shared, items)
            return
        with threadpool_limits(1), ThreadPoolExecutor(allowed_cpus()) as pool:
            yield from pool.map(partial(function, shared), items)

    def _map_as_tasks(self, function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> Iterator[Any]:
        """Only a few tasks for each CPU exist at a time."""
        pending: deque[Any] = deque()
        try:
            for number, item in enumerate(items):
                if number == 0:
                    ray, placeable = self.ray, self.require(1)
                    task, reference = ray.remote(num_cpus=1, max_retries=5)(_call), ray.put(shared)
                if number % 16 == 0:
                    limit = 4 * max(1, ray.cluster_resources().get("CPU", 0))
                pending.append(task.remote(function, reference, item))
                while len(pending) >= limit:
                    yield self._first(pending, placeable)
            while pending:
                yield self._first(pending, placeable)
        finally:
            for result in pending:
                ray.cancel(result)

    def on_each_node(self, function: Callable[[Any, Any], Any], shared: Any) -> list[Any]:
        """Run `function(shared, node address)` on every node that can do work."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

        task = self.ray.remote(num_cpus=0)(_call)
        results = [
            task.options(scheduling_strategy=OnNode(node.id, soft=True)).remote(function, shared, node.address)
            for node in self.nodes()
            if node.cpus
        ]
        with own_errors():
            return self.ray.get(results)

    def _first(self, pending: deque[Any], placeable: Callable[[], None]) -> Any:
        while not self.ray.wait([pending[0]], timeout=1)[0]:
            placeable()
        with own_errors():
            return self.ray.get(pending.popleft())


@contextmanager
def session(address: str | None = None) -> Iterator[None]:
    """Keep one Ray for all the calls in the block, so that each does not start its own."""
    with Cluster(address) as cluster:
        cluster.nodes()
        yield


def _call(function: Callable[[Any, Any], Any], shared: Any, item: Any) -> Any:
    restore_home()
    return function(shared, item)


def _check_reachable(address: str) -> None:
    """Ray would retry a dead address for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if port.isdigit() and "://" not in host:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()


@contextmanager
def own_errors() -> Iterator[None]:
    """Show a worker's expected error as itself, without Ray's wrapping."""
    from ray.exceptions import RayError, RayTaskError

    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, PlanktonrayError):
            raise error.cause from None
        raise
    except RayError as error:
        raise ClusterError(f"Ray could not finish a task: {str(error).strip().splitlines()[0]}") from error
