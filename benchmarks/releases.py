"""Commands of this checkout and of commit 1ec8b4b, which has no size test and no adjustment."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import timed

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Release:
    name: str
    code: Path
    work: Path

    def store(self, name):
        return self.work / f"{name}-{self.name}"

    def run(self, command, store, *arguments):
        launcher = ("env", "-C", self.code, f"PYTHONPATH={self.code}:{ROOT}")
        given = (self.work / "vectors.sqlite", self.name, command, "--store", self.store(store), *arguments)
        return timed(*given, prefix=launcher, module="benchmarks.remembering").output

    def rows(self, store, query):
        done = subprocess.run(
            [sys.executable, "-m", "planktonray", "sql", "--store", self.store(store), "--format", "json", query],
            cwd=self.code,
            stdout=subprocess.PIPE,
            check=True,
        )
        return json.loads(done.stdout)


def releases(work, *further_folders):
    earlier = work / "1ec8b4b"
    if not earlier.exists():
        earlier.mkdir(parents=True)
        files = subprocess.check_output(["git", "archive", "1ec8b4b", "planktonray", *further_folders], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=files, check=True)
    return Release("1ec8b4b", earlier, work), Release("now", ROOT, work)
