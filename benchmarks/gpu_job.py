"""The main job and a tuning, through Ray and with writing: python -m benchmarks.gpu_job [GPUS [BINS]]

It needs no outside data. With 0 GPUs it checks itself on the CPUs.
"""

import json
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import planktonray
from benchmarks.common import show, timed
from planktonray.synthetic.raw import write_bin
from tests.support.world import make_labels, shapes


def main(folder, gpus=1, bins=1000):
    """Bins of 1,000 drawn ROIs, which share their files."""
    first, store = write_bin(folder / "one", datetime(2020, 1, 1), shapes(1000)), folder / "store"
    (archive := folder / "archive").mkdir()
    for time in (datetime(2020, 1, 1) + timedelta(minutes=25 * number) for number in range(bins)):
        for suffix in ("hdr", "adc", "roi"):
            (archive / f"D{time:%Y%m%dT%H%M%S}_IFCB900.{suffix}").symlink_to(folder / f"one/{first}.{suffix}")
    given = "--store", store, "--gpus", gpus
    extraction = timed("extract", *given, archive, "--labels", make_labels(folder / "labels"), "--json")
    rest = timed("run", *given)
    tuning = timed("tune", *given, "--name", "tuned", "--minutes", 5 if gpus else 0.2)
    done, record = json.loads(extraction.output), planktonray.status(store)["feature_sets"]["tuned"]["tuning"]
    rows = [
        ["extract", extraction.seconds, done["images"] / extraction.seconds],
        ["the rest of run", rest.seconds, done["images"] / rest.seconds],
        ["tune", tuning.seconds, record["views"] / tuning.seconds],
    ]
    show(f"{done['images']:,} images, {done['actors']} actors", ["command", "seconds", "images/s"], rows)
    print(f"The actors' seconds: {done['seconds']}. Tuned accuracy: {record['accuracy']}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, sys.argv[1:]))
