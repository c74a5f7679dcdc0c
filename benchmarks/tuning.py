"""Tuned against frozen features: python -m benchmarks.tuning WORK_FOLDER [planktonset22|chaetoceros|fish10|speed]...

Each tuning is one whole `tune` command with default settings. A repeat reuses what WORK_FOLDER holds.
"""

import json
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.common import DATA, WITHHELD, repeat_real_bins, show, timed

MEASURES = ("balanced_point", "auroc", "recall", "precision", "accepted", "caught")
# The last class in the alphabet for chaetoceros, and every fourth for fish10. None was chosen by its result.
UNKNOWN = {
    "planktonset22": lambda names: WITHHELD,
    "chaetoceros": lambda names: names[-1:],
    "fish10": lambda names: names[1::4],
}
SEEDS = {"planktonset22": (0, 1, 2)}


def answer(*arguments):
    return json.loads(timed(*arguments).output)


def compare(work, name):
    store = ("--store", work / name)
    timed("extract", *store, "--labels", DATA / f"{name}.zip")
    names = [
        row["label"]
        for row in answer("sql", *store, "--format", "json", "SELECT DISTINCT label FROM labels ORDER BY 1")
    ]
    unknown = ("--unknown", ",".join(UNKNOWN[name](names)))

    def measure(features):
        result = answer("evaluate", *store, *unknown, "--features", features, "--json")
        return [result[key] for key in MEASURES]

    header, rows = ("features", *MEASURES, "minutes"), []
    for seed in SEEDS.get(name, (0,)):
        seconds = timed("tune", *store, *unknown, "--name", f"seed-{seed}", "--seed", seed).seconds
        rows.append([f"seed-{seed}", *measure(f"seed-{seed}"), seconds / 60])
        show(name, header, rows[-1:], ".3f")
    rows += [["mean", *map(fmean, list(zip(*rows, strict=True))[1:])], ["compact", *measure("compact"), None]]
    show(f"{name} without {unknown[1]}", header, rows, ".3f")


def speed(work, images=9000):
    """Whole `extract` commands on real bins, in turns."""
    rows = []
    for turn in range(2):
        archive = repeat_real_bins(work / f"bins-{turn}", images, 2020 + turn)
        for features in ("compact", "seed-0"):
            run = timed("extract", "--store", work / "planktonset22", archive, "--features", features)
            rows.append([features, images / run.seconds])
    show("Extraction", ("features", "images/s"), rows)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    for part in sys.argv[2:] or (*UNKNOWN, "speed"):
        speed(folder) if part == "speed" else compare(folder, part)
