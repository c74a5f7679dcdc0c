"""Long work, one job at a time. Each step is a `planktonray` command in a process of its own."""

import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from planktonray.errors import InputError, StoreError
from planktonray.pipeline import progress
from planktonray.records import Row
from planktonray.store.lock import in_review
from planktonray.store.storage import Store

_PROGRESS = re.compile(r": ([\d,]+) of about ([\d,]+) ")


@dataclass
class _Job:
    title: str
    state: str = "running"  # then done or failed
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=12))
    process: subprocess.Popen[str] | None = None


class Jobs:
    def __init__(self, store: Store, address: str | None) -> None:
        self.store, self.job, self._lock = store, _Job("", "done"), threading.Lock()
        self.environment = os.environ | {progress.VARIABLE: "1"} | ({"RAY_ADDRESS": address} if address else {})

    def start(self, title: str, commands: Sequence[Sequence[str]]) -> None:
        with self._lock:
            if self.job.state == "running":
                raise InputError(f"Another job has not finished: {self.job.title}.")
            self.job = _Job(title)
        threading.Thread(target=self._run, args=(self.job, commands), daemon=True).start()

    def status(self) -> Row:
        lines = list(self.job.lines)
        counts = (
            [int(text.replace(",", "")) for text in found.groups()]
            if lines and (found := _PROGRESS.search(lines[-1]))
            else None
        )
        share = min(1, counts[0] / max(1, counts[1])) if counts else None
        return {"title": self.job.title, "state": self.job.state, "lines": lines, "share": share}

    def stop(self) -> None:
        """It commits what it has finished."""
        if (process := self.job.process) and process.poll() is None:
            process.terminate()
            process.wait()

    def _run(self, job: _Job, commands: Sequence[Sequence[str]]) -> None:
        succeeded = False
        try:
            with ExitStack() as stack:
                with suppress(StoreError):  # the command itself says so
                    stack.enter_context(in_review(self.store))
                succeeded = all(self._step(job, command) for command in commands)
        finally:
            job.state = "done" if succeeded else "failed"

    def _step(self, job: _Job, command: Sequence[str]) -> bool:
        words = [sys.executable, "-P", "-m", "planktonray", *command, f"--store={self.store.location}"]
        with subprocess.Popen(
            words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace", env=self.environment
        ) as job.process:
            for line in job.process.stderr or ():
                if job.lines and _PROGRESS.search(job.lines[-1]):
                    job.lines.pop()
                job.lines.append(line.rstrip())
        return not job.process.returncode
