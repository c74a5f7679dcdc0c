"""Long-lived actors that follow the size of the cluster and survive each other's deaths."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from planktonray.cluster.allocation import allowed_cpus
from planktonray.cluster.gpus import has_own_gpu
from planktonray.cluster.private import restore_home
from planktonray.cluster.session import Cluster, own_errors
from planktonray.cluster.sizing import Resources, Slot, count_slots
from planktonray.errors import ClusterError

_MOST_ATTEMPTS = 3  # deaths that one indivisible piece of work may cause
_SHARDS_FOR_A_GPU = 3  # one is embedded while the others are read or written


class Work(Protocol):
    def halves(self) -> list[Work]:
        """Two smaller pieces, or none if this is the smallest."""


@dataclass(frozen=True)
class Crashed:
    """The result of work that killed every actor that tried it."""

    work: Any
    reason: str


@dataclass(frozen=True)
class _Call:
    work: Work
    deaths: int = 0  # above 0 it runs alone, so that the next death is its own


@dataclass
class _Actor:
    handle: Any
    starting: Any  # the reference of its start-up, until that has finished
    calls: dict[Any, _Call] = field(default_factory=dict)
    progress: Any = None  # the reference of a pending question about its progress
    done: int = 0


class _Host:
    """Builds the worker in a method, since Ray reports a constructor's error only as a death."""

    worker: Any = None

    def start(self, factory: Callable[[Slot], Any], slot: Slot) -> None:
        restore_home()
        self.worker = factory(slot)

    def run(self, work: Work) -> Any:
        return self.worker.run(work)

    def progress(self) -> int:
        return self.worker.done


class InProcess:
    """In the place of a pool, for work that is done sooner than Ray has started."""

    actors = ()

    def __init__(self, factory: Callable[[Slot], Any]) -> None:
        threads = allowed_cpus() if allowed_cpus() < (os.cpu_count() or 1) else 0
        self.worker: Any = factory(Slot(threads, float(has_own_gpu())))

    def close(self) -> None:
        self.worker = None

    def map(self, take: Callable[[], Work | None], advance: Callable[[int], None]) -> Iterator[Any]:
        while work := take():
            done = self.worker.done
            yield self.worker.run(work)
            advance(self.worker.done - done)


class ActorPool:
    """Runs `factory(slot).run(work)`. A worker's `done` attribute counts its progress."""

    def __init__(self, cluster: Cluster, factory: Callable[[Slot], Any], slot: Slot, resources: Resources, most: int):
        self.cluster, self.factory, self.slot = cluster, factory, slot
        self.resources, self.most = resources, most
        self.actors: list[_Actor] = []
        self._depth = _SHARDS_FOR_A_GPU if slot.gpus else 1
        self._retries: deque[_Call] = deque()
        self._failed_starts = 0

    def close(self) -> None:
        while self.actors:
            self.cluster.ray.kill(self.actors.pop().handle)

    def map(self, take: Callable[[], Work | None], advance: Callable[[int], None]) -> Iterator[Any]:
        """Yield results as they come, and None twice a second, until `take` has no more work."""
        placeable = self.cluster.require(self.slot.threads, self.slot.gpus)
        upcoming = take()
        tick = 0.0
        while upcoming or self._retries or any(actor.calls for actor in self.actors):
            if time.monotonic() - tick > 0.5:
                tick = time.monotonic()
                placeable()
                self._grow()
                self._poll_progress(advance)
                yield None
            for actor in sorted(self.actors, key=lambda actor: len(actor.calls)):
                if actor.starting is not None:
                    continue
                if self._retries:
                    if not actor.calls:
                        self._submit(actor, self._retries.popleft())
                elif upcoming and len(actor.calls) < self._depth and not any(c.deaths for c in actor.calls.values()):
                    self._submit(actor, _Call(upcoming))
                    upcoming = take()
            yield from self._collect()

    def _grow(self) -> None:
        wanted = self.resources.actors or max(1, count_slots(self.cluster.nodes(), self.slot))
        while len(self.actors) < min(wanted, self.most):
            options = {
                "num_cpus": self.slot.threads,
                "num_gpus": self.slot.gpus,
                "max_concurrency": self._depth + 1,
            }
            handle = self.cluster.ray.remote(_Host).options(**options).remote()
            self.actors.append(_Actor(handle, handle.start.remote(self.factory, self.slot)))

    def _submit(self, actor: _Actor, call: _Call) -> None:
        actor.calls[actor.handle.run.remote(call.work)] = call

    def _poll_progress(self, advance: Callable[[int], None]) -> None:
        ray = self.cluster.ray
        for actor in self.actors:
            if actor.progress is not None and ray.wait([actor.progress], timeout=0)[0]:
                try:
                    done = ray.get(actor.progress)
                except ray.exceptions.RayError:
                    continue  # its call reports the death
                advance(done - actor.done)
                actor.done, actor.progress = done, None
            if actor.progress is None and actor.calls:
                actor.progress = actor.handle.progress.remote()

    def _collect(self) -> Iterator[Any]:
        ray = self.cluster.ray
        owners = {ref: actor for actor in self.actors for ref in (actor.starting, *actor.calls) if ref is not None}
        for reference in ray.wait(list(owners), timeout=0.1)[0]:
            actor = owners[reference]
            with own_errors():
                try:
                    result = ray.get(reference)
                except (
                    ray.exceptions.RayActorError,
                    ray.exceptions.OutOfMemoryError,
                    ray.exceptions.ObjectLostError,
                ) as error:
                    yield from self._replace_dead(actor, str(error).strip().splitlines()[0])
                    return
            if reference == actor.starting:
                actor.starting, self._failed_starts = None, 0
            else:
                del actor.calls[reference]
                yield result

    def _replace_dead(self, actor: _Actor, reason: str) -> Iterator[Crashed]:
        self.actors.remove(actor)
        self.cluster.ray.kill(actor.handle)
        if actor.starting is not None:
            self._failed_starts += 1
            if self._failed_starts > _MOST_ATTEMPTS + len(self.actors):
                raise ClusterError(f"Actors die while they start, perhaps for lack of memory: {reason}")
        for call in actor.calls.values():
            if halves := call.work.halves():
                self._retries.extend(_Call(half, 1) for half in halves)
            elif call.deaths + 1 < _MOST_ATTEMPTS:
                self._retries.append(_Call(call.work, call.deaths + 1))
            else:
                yield Crashed(call.work, reason)
