"""A real Ray cluster on loopback, in a process of its own that takes orders on standard input."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from planktonray.cluster.private import QUIET, REAL_HOME, environment

TOKEN = secrets.token_hex(32)


class Remote:
    def __init__(self, process):
        self.process = process
        self.address = self._answer()

    def _answer(self):
        return next(json.loads(line[1:]) for line in self.process.stdout if line.startswith("@"))

    def order(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        return self._answer()


@contextmanager
def ray_cluster(head_cpus, dashboard=False):
    """Clients in the block find it through RAY_ADDRESS. Submitting jobs needs the dashboard."""
    with tempfile.TemporaryDirectory(prefix="pr", dir="/tmp") as home, environment(**QUIET, RAY_AUTH_TOKEN=TOKEN):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # keeps Ray from the cloud metadata addresses
        paths = os.pathsep.join([str(Path(__file__).parent / "faults"), str(Path(__file__).parents[2])])
        env = os.environ | {"HOME": home, REAL_HOME: str(Path.home()), "RAY_TMPDIR": home, "PYTHONPATH": paths}
        command = [sys.executable, "-m", __name__, json.dumps([head_cpus, dashboard])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:
            remote = Remote(process)
            with environment(RAY_ADDRESS=remote.address):
                yield remote


def _serve(head_cpus, dashboard):
    from ray.cluster_utils import Cluster

    # Quick health checks, so that a removed node is missed within seconds.
    checks = {
        "health_check_initial_delay_ms": 1000,
        "health_check_period_ms": 1000,
        "health_check_failure_threshold": 5,
    }
    head = {
        "num_cpus": head_cpus,
        "include_dashboard": dashboard,
        "dashboard_host": "127.0.0.1",
        "_system_config": checks,
    }
    cluster = Cluster(initialize_head=True, head_node_args=head)
    nodes = []
    try:
        print(f"@{json.dumps(cluster.address)}", flush=True)
        for verb, argument in map(json.loads, sys.stdin):
            if verb == "add":
                nodes.append(cluster.add_node(**argument))
            else:
                cluster.remove_node(nodes[argument], allow_graceful=False)
            print(f"@{len(nodes) - 1}", flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
