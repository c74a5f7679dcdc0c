"""A private Ray that listens on loopback, contacts nothing and leaves nothing behind."""

import logging
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from planktonray.cluster.allocation import allowed_bytes, allowed_cpus
from planktonray.cluster.gpus import has_own_gpu

REAL_HOME = "PLANKTONRAY_REAL_HOME"
QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this selects loopback on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback
}


@contextmanager
def environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def keeping_sigterm() -> Iterator[None]:
    """`ray.init` would answer a scheduler's stop with a C++ stack trace."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def restore_home() -> None:
    """In a worker: the model cache and cloud credentials are in the user's real home."""
    if home := os.environ.get(REAL_HOME):
        os.environ.update(HOME=home, USERPROFILE=home)  # the second is Windows's


@contextmanager
def private_ray() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(environment(**QUIET, RAY_AUTH_TOKEN=secrets.token_hex(32)))
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        # Ray reads the loopback switch on import and the token once, perhaps before we were called.
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)

        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="pr", dir=short_temp(), ignore_cleanup_errors=True)
        )
        # Ray asks the cloud metadata addresses where it runs, unless this file is in its home.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        stack.callback(ray.shutdown)
        with (
            keeping_sigterm(),
            environment(
                HOME=scratch, USERPROFILE=scratch, PYTHONUSERBASE=site.getuserbase(), **{REAL_HOME: str(Path.home())}
            ),
        ):
            ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                _temp_dir=scratch,
                **own_resources(),
            )
        yield


def short_temp() -> str:
    """Ray's sockets live in it, and their paths are limited to about 100 bytes. On Windows it uses no such sockets."""
    usual = tempfile.gettempdir()
    return usual if len(usual) <= 24 or sys.platform == "win32" else "/tmp"


def own_resources() -> dict[str, Any]:
    """Arguments for `ray.init`."""
    from ray._private.accelerators import get_all_accelerator_managers
    from ray._private.utils import get_num_cpus

    resources = {"num_cpus": max(1, min(int(get_num_cpus(override_docker_cpu_warning=True)), allowed_cpus()))}
    makers = (one for one in get_all_accelerator_managers() if one.get_resource_name() == "GPU")
    # Asking torch takes seconds, so that is left until Ray has seen a card.
    if any(one.get_current_node_num_accelerators() for one in makers) and not has_own_gpu():
        resources["num_gpus"] = 0
    if memory := allowed_bytes():
        resources |= {"object_store_memory": memory // 5, "_memory": memory * 7 // 10}
    return resources
