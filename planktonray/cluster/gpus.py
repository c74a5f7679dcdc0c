"""Whether a GPU can be used. Ray advertises any maker's, and cards that are too old for torch."""

import socket
import warnings

from planktonray.cluster.allocation import may_use_gpus
from planktonray.errors import ClusterError
from planktonray.log import log

_NO_CUDA = "torch finds no NVIDIA card"


def gpu_fault() -> str | None:
    """Why torch cannot use this process's GPU."""
    import torch

    with warnings.catch_warnings(record=True) as caught:  # torch's way to tell of an old driver
        warnings.simplefilter("always")
        if not torch.version.cuda or not torch.cuda.is_available():
            return str(caught[0].message).splitlines()[0].rstrip(".") if caught else _NO_CUDA
        major, minor = torch.cuda.get_device_capability()
        built = [int(name.split("_")[1].rstrip("af")) for name in torch.cuda.get_arch_list()]
    if built and 10 * major + minor < min(built):
        return f"its compute capability is {major}.{minor}, and this torch needs {min(built) / 10}"
    return None


def has_own_gpu() -> bool:
    """For work on this machine, which goes on on the CPU without one."""
    if not may_use_gpus():
        return False
    if (fault := gpu_fault()) not in (None, _NO_CUDA):
        log.warning(f"The GPU is not used: {fault}.")
    return fault is None


def device_for(gpus: float) -> str:
    """In a worker that was given so many GPUs."""
    if gpus and (fault := gpu_fault()):
        raise ClusterError(
            f"The GPU of node {socket.gethostname()} cannot be used: {fault}. --gpus 0 keeps to the CPUs."
        )
    return "cuda" if gpus else "cpu"
