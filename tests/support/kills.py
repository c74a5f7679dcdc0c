"""Killing a driver with SIGKILL at seeded random moments: python -m tests.support.kills [COUNT]"""

import os
import random
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path

import planktonray
from tests.support.ray_cluster import ray_cluster
from tests.support.world import TINY, command, contents, make_archive, make_labels, tiny_weights

STAGES = ("extract", "train", "score", "optimize")


def do(stage, store, folder):
    from planktonray.pipeline.extract.shards import ShardCutter
    from planktonray.store import writer

    # A commit after every bin, so that a small archive passes through many states.
    before = writer.COMMIT_SECONDS, ShardCutter.FIRST
    writer.COMMIT_SECONDS, ShardCutter.FIRST = 0, 1
    try:
        if stage == "extract":
            planktonray.extract(
                store, folder / "archive", labels=folder / "labels", features=TINY, weights=folder / "tiny.safetensors"
            )
        else:
            options = {"train": {"features": TINY}, "score": {}, "optimize": {"grace_hours": 0}}[stage]
            getattr(planktonray, stage)(store, **options)
    finally:
        writer.COMMIT_SECONDS, ShardCutter.FIRST = before


def counting_file_operations(store, then):
    """Call `then(count)` before each change to a file of the store."""
    count = 0

    def hook(event, arguments):
        nonlocal count
        writes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
        if writes and str(arguments[0]).startswith(str(store)):
            count += 1
            then(count)

    sys.addaudithook(hook)


def prepare(folder):
    """Leave the store as it is before each stage. Returns each stage's file operations and resulting rows."""
    tiny_weights(folder / "tiny.safetensors")
    make_archive(folder / "archive", bins=8, images=12)
    make_labels(folder / "labels", 20, ("chain", "centric"))
    operations, expected = [], {}
    counting_file_operations(folder / "whole", operations.append)
    (folder / "whole").mkdir()
    for stage in STAGES:
        shutil.copytree(folder / "whole", folder / f"before-{stage}")
        operations.clear()
        do(stage, folder / "whole", folder)
        expected[stage] = len(operations), contents(folder / "whole")
    return expected


def trial(folder, expected, stage, seed):
    """Returns whether the kill came before the end."""
    chance, store = random.Random(seed), folder / f"{stage}-{seed}"
    shutil.copytree(folder / f"before-{stage}", store)
    operations, rows = expected[stage]
    # Half die just before a file operation, and half up to 50 ms after one.
    moment = chance.randint(1, operations), chance.choice([0, chance.uniform(0, 0.05)])
    victim = command("victim", stage, store, folder, *moment, module="tests.support.kills")
    assert victim.returncode in (0, -signal.SIGKILL), victim.stderr
    do(stage, store, folder)
    assert contents(store) == rows, f"{stage}, seed {seed}"
    return victim.returncode != 0


def _victim(stage, store, folder, operation, delay):
    def die(count):
        if count == int(operation):
            timer = threading.Timer(float(delay), os.kill, (os.getpid(), signal.SIGKILL))
            timer.start()
            if not float(delay):
                timer.join()

    counting_file_operations(store, die)
    do(stage, Path(store), Path(folder))


def _main(count=50):
    with tempfile.TemporaryDirectory() as scratch, ray_cluster(2), planktonray.session():
        expected, kills, seed = prepare(Path(scratch)), 0, 100
        while kills < int(count):
            seed += 1
            kills += trial(Path(scratch), expected, STAGES[seed % len(STAGES)], seed)
    print(f"{kills} kills in {seed - 100} trials; every rerun gave the rows of an undisturbed run")


if __name__ == "__main__":
    _victim(*sys.argv[2:]) if sys.argv[1:2] == ["victim"] else _main(*sys.argv[1:])
