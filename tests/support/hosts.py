"""Hosts in network namespaces, with no route out. Each has its own name, home and /tmp, and sees one shared folder."""

import os
import secrets
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from planktonray.cluster.private import QUIET
from tests.support.world import ROOT, wait_for


def ip(*words):
    return subprocess.check_output(["ip", *words], text=True)


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    namespace: str
    folder: Path
    shared: Path
    environment: dict

    def command(self, *words):
        kept = [path for path in (ROOT, Path(sys.prefix), self.shared) if path.is_relative_to("/tmp")]
        steps = [["hostname", self.name], ["mount", "--bind", self.folder / "hosts", "/etc/hosts"]]
        for path in kept:
            (inside := self.folder / path.relative_to("/")).mkdir(parents=True, exist_ok=True)
            steps.append(["mount", "--bind", path, inside])
        steps += [["mount", "--rbind", self.folder / "tmp", "/tmp"], ["cd", "/tmp"], ["exec", *words]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ["ip", "netns", "exec", self.namespace, "unshare", "--uts", "sh", "-c", script]

    def start(self, *words):
        with open(self.folder / "log", "a") as log:
            return subprocess.Popen(self.command(*words), env=self.environment, stdout=log, stderr=log)

    def attempt(self, *words):
        return subprocess.run(self.command(*words), env=self.environment, capture_output=True, text=True, timeout=900)

    def run(self, *words):
        done = self.attempt(*words)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def await_port(self, port):
        wait_for(lambda: ip("netns", "exec", self.namespace, "ss", "-Hltn", f"sport = :{port}"))

    def processes(self):
        return list(map(int, ip("netns", "pids", self.namespace).split()))

    def lose_power(self):
        while processes := self.processes():
            for process in processes:
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)

    def set_cable(self, state):
        ip("-n", self.namespace, "link", "set", "eth0", state)


@contextmanager
def network(folder, names, **settings):
    switch, hosts, made = f"pr{secrets.token_hex(3)}", [], []
    environment = {
        **{name: value for name, value in QUIET.items() if name != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"},
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(str, (Path(__file__).parent / "faults", ROOT))),
        "HOME": "/tmp/home",
        "AWS_EC2_METADATA_DISABLED": "true",
        **settings,
    }
    (folder / "shared").mkdir(exist_ok=True)
    try:
        ip("netns", "add", switch), made.append(switch)
        ip("-n", switch, "link", "add", "name", "switch", "up", "type", "bridge")
        for number, name in enumerate(names, 1):
            host = Host(name, f"10.77.0.{number}", f"{switch}-{name}", folder / name, folder / "shared", environment)
            (host.folder / "tmp/home").mkdir(parents=True)
            (host.folder / "tmp/home/ray_bootstrap_config.yaml").write_text("{}")  # no cloud probes
            (host.folder / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")  # as Debian writes it
            ip("netns", "add", host.namespace), made.append(host.namespace), hosts.append(host)
            ip("-n", switch, "link", "add", name, "type", "veth", "peer", "eth0", "netns", host.namespace)
            ip("-n", switch, "link", "set", name, "up", "master", "switch")
            ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
            ip("-n", host.namespace, "link", "set", "lo", "up")
            host.set_cable("up")
        yield hosts
    finally:
        for host in hosts:
            host.lose_power()
        for namespace in made:
            ip("netns", "delete", namespace)
