"""How many actors to start, and what each one asks for."""

from dataclasses import dataclass

from planktonray.cluster.session import Node
from planktonray.errors import InputError

_ACTOR_BYTES = 2.0 * 2**30  # torch, a ViT-L and a shard
_CPUS_PER_GPU = 4  # to read, decode and write while the GPU works


@dataclass(frozen=True)
class Resources:
    """The user's wishes. What is None follows the cluster."""

    actors: int | None = None
    threads: int | None = None  # CPUs for each actor
    gpus: float | None = None  # for each actor; 0 keeps to the CPU

    def __post_init__(self) -> None:
        if any(count is not None and count < 1 for count in (self.actors, self.threads)):
            raise InputError("The numbers of actors and threads must be 1 or more.")
        if not 0 <= (self.gpus or 0) <= 1:
            raise InputError("An actor uses between 0 and 1 GPU.")


@dataclass(frozen=True)
class Slot:
    threads: int  # 0 in the driver, which keeps those that it has
    gpus: float


def choose_slot(nodes: list[Node], resources: Resources, most: int) -> Slot:
    """Single-threaded actors are fastest. They get more threads where memory or work would leave cores idle."""
    gpus = resources.gpus if resources.gpus is not None else float(any(node.gpus for node in nodes))
    usable = [node for node in nodes if node.cpus and node.gpus >= gpus]
    if resources.threads or not usable:
        return Slot(resources.threads or (max(1, int(_CPUS_PER_GPU * gpus))), gpus)
    if gpus:
        return Slot(max(1, int(min(_CPUS_PER_GPU, *(node.cpus * gpus / node.gpus for node in usable)))), gpus)
    wanted_on_each = -(-min(most, resources.actors or most) // len(usable))

    def actors_on(node: Node) -> float:
        return max(1, min(node.cpus, wanted_on_each, node.memory // _ACTOR_BYTES))

    return Slot(max(1, int(min(node.cpus // actors_on(node) for node in usable))), 0)


def count_slots(nodes: list[Node], slot: Slot) -> int:
    return sum(
        int(min(node.cpus // slot.threads, node.gpus / slot.gpus + 1e-6 if slot.gpus else node.cpus)) for node in nodes
    )
