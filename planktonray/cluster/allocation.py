"""What of this machine a job may use. Ray honours a container's limits, but not those of Slurm or taskset."""

import os

_MB = 2**20


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def allowed_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, _number("SLURM_CPUS_ON_NODE") or cpus)


def allowed_bytes() -> int | None:
    """None if there is no limit."""
    return _MB * (_number("SLURM_MEM_PER_NODE") or _number("SLURM_MEM_PER_CPU") * allowed_cpus()) or None


def may_use_gpus() -> bool:
    """Slurm does not always hide the cards that a job has not asked for."""
    return "SLURM_JOB_ID" not in os.environ or bool(os.environ.get("CUDA_VISIBLE_DEVICES"))
