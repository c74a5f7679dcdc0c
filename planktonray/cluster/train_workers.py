"""Running one training function on several workers with Ray Train, which restarts them from the last checkpoint."""

import logging
import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty
from typing import Any

from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

from planktonray.cluster.gpus import device_for
from planktonray.cluster.private import environment, restore_home
from planktonray.cluster.session import Cluster
from planktonray.cluster.sizing import Slot, count_slots
from planktonray.errors import ClusterError, PlanktonrayError
from planktonray.records import WorkerContext
from planktonray.store.storage import Store

_RESTARTS = 3
_CHECKPOINT = "state.safetensors"


@dataclass(frozen=True)
class Finished:
    result: Any  # of the first worker


class _AbandonedError(Exception):
    """The driver no longer listens."""


class _WithoutFolders(FSSpecHandler):
    def create_dir(self, path: str, recursive: bool) -> None:
        """s3fs would ask after the bucket, which credentials that are limited to a prefix may not."""


def train_on_workers(
    cluster: Cluster, work: Callable[[WorkerContext], Any], slot: Slot, workers: int, store: Store, folder: str
) -> Iterator[Any]:
    """Yield what the first worker tells, and at last `Finished`. Checkpoints in the store's `folder` are resumed."""
    _await_slots(cluster, slot, workers)
    from ray import train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
    from ray.util.queue import Queue

    queue, failure = Queue(actor_options={"num_cpus": 0}), []
    parent, _, name = f"{store.root}/{folder}".rpartition("/")
    trainer = DataParallelTrainer(
        partial(_work, work, queue, slot),
        scaling_config=train.ScalingConfig(
            num_workers=workers,
            use_gpu=bool(slot.gpus),
            resources_per_worker={"CPU": slot.threads} | ({"GPU": slot.gpus} if slot.gpus else {}),
        ),
        run_config=train.RunConfig(
            name=name,
            storage_path=parent,
            storage_filesystem=LocalFileSystem() if store.is_local else PyFileSystem(_WithoutFolders(store.fs)),
            failure_config=train.FailureConfig(max_failures=_RESTARTS, controller_failure_limit=_RESTARTS),  # type: ignore[call-arg]
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
        ),
    )

    def fit() -> None:
        try:
            trainer.fit()
        except Exception as error:
            failure.append(error)

    # Off the main thread, Ray Train leaves Ctrl-C to us.
    controller = threading.Thread(target=fit, daemon=True)
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    with environment(RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.3"):
        controller.start()
        try:
            while controller.is_alive() or not queue.empty():
                with suppress(Empty):
                    if isinstance(message := queue.get(timeout=0.3), PlanktonrayError):
                        raise message
                    yield message
        finally:
            queue.shutdown(force=True)  # which stops the workers
            controller.join(20)
    if failure:
        raise ClusterError(f"Training failed {_RESTARTS + 1} times: {str(failure[0]).strip().splitlines()[-1]}")


def _await_slots(cluster: Cluster, slot: Slot, workers: int) -> None:
    """Ray Train would wait for ever."""
    from ray.autoscaler.sdk import request_resources

    deadline, asked = time.monotonic() + cluster.wait, False
    try:
        while (room := count_slots(cluster.nodes(), slot)) < workers:
            if cluster.is_private or time.monotonic() > deadline:
                need = f"{slot.threads} CPU" + (f" and {slot.gpus:g} GPU" if slot.gpus else "")
                raise ClusterError(f"The cluster has room for {room} workers with {need} each, not for {workers}.")
            if not asked:
                request_resources(bundles=[{"CPU": slot.threads, "GPU": int(slot.gpus > 0)}] * workers)
                asked = True
            time.sleep(1)
    finally:
        if asked:
            request_resources(bundles=[])


def _work(work: Callable[[WorkerContext], Any], queue: Any, slot: Slot) -> None:
    import ray
    from ray import train

    restore_home()
    rank, size = train.get_context().get_world_rank(), train.get_context().get_world_size()
    resumed = None
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            resumed = Path(folder, _CHECKPOINT).read_bytes()

    def save(state: Callable[[], bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if rank == 0:
                Path(folder, _CHECKPOINT).write_bytes(state())
            train.report({}, checkpoint=train.Checkpoint.from_directory(folder) if rank == 0 else None)

    def report(message: Any) -> None:
        try:
            if rank == 0 or isinstance(message, PlanktonrayError):
                queue.put(message)
            else:
                queue.size()  # so that all workers stop at the same step
        except ray.exceptions.RayActorError:
            raise _AbandonedError from None

    with suppress(_AbandonedError):
        report(None)
        try:
            device = _own_device(slot)
            if size > 1:
                _meet(rank, size, bool(slot.gpus))
            report(Finished(work(WorkerContext(device, rank, size, resumed, save, report))))
        except PlanktonrayError as error:  # a restart would not help
            report(error)


def _own_device(slot: Slot) -> str:
    if device_for(slot.gpus) == "cpu":
        return "cpu"
    import torch
    from ray.train.torch import get_device

    torch.cuda.set_device(get_device())
    return str(get_device())


def _meet(rank: int, size: int, gpus: bool) -> None:
    """On the interface that Ray uses. By itself torch goes by the host's name, and listens on every interface."""
    import psutil
    import ray
    import torch.distributed
    from ray.train.collective import broadcast_from_rank_zero

    address = ray.util.get_node_ip_address()
    for interface, own in psutil.net_if_addrs().items():
        if any(one.address == address for one in own):
            for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(name, interface)
    listener = socket.create_server((address, 0), family=socket.getaddrinfo(address, 0)[0][0]) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener.getsockname()[:2] if listener else ("", 0))
    socket_number = listener.detach() if listener else None
    store = torch.distributed.TCPStore(host, port, size, rank == 0, master_listen_fd=socket_number)
    torch.distributed.init_process_group("nccl" if gpus else "gloo", store=store, world_size=size, rank=rank)
