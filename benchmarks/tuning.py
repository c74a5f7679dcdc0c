"""Tuned against frozen features: python -m benchmarks.tuning WORK_FOLDER [PART]...

The parts are planktonset22, chaetoceros, fish10, speed and drift.
Each tuning is one whole `tune` command with default settings. A repeat reuses what WORK_FOLDER holds.
"""

import json
import sys
from pathlib import Path
from statistics import fmean

import pyarrow.csv

import planktonray
from benchmarks.common import DATA, WITHHELD, repeat_real_bins, show, timed
from planktonray.synthetic.archive import generate

MEASURES = ("balanced_point", "auroc", "recall", "precision", "accepted", "caught")
UNKNOWN = {"planktonset22": WITHHELD, "chaetoceros": ("Others",), "fish10": ()}
SEEDS = {"planktonset22": (0, 1, 2)}


def answer(*arguments):
    return json.loads(timed(*arguments).output)


def compare(work, name):
    store = ("--store", work / name)
    timed("extract", *store, "--labels", DATA / f"{name}.zip")
    unknown = ("--unknown", ",".join(UNKNOWN[name]))

    def measure(features):
        result = answer("evaluate", *store, *unknown, "--features", features, "--json")
        return [result[key] for key in MEASURES]

    header, rows = ("features", *MEASURES, "minutes"), []
    for seed in SEEDS.get(name, (0,)):
        seconds = timed("tune", *store, *unknown, "--name", f"seed-{seed}", "--seed", seed).seconds
        rows.append([f"seed-{seed}", *measure(f"seed-{seed}"), seconds / 60])
        show(name, header, rows[-1:], ".3f")
    if len(rows) > 1:
        rows.append(["mean", *map(fmean, list(zip(*rows, strict=True))[1:])])
    rows.append(["compact", *measure("compact"), None])
    show(f"{name} without {unknown[1]}", header, rows, ".3f")


def speed(work, images=7500):
    """Whole `extract` commands on real bins, in turns."""
    rows = []
    for turn in range(2):
        archive = repeat_real_bins(work / f"bins-{turn}", images, 2020 + turn)
        for features in ("compact", "seed-0"):
            run = timed("extract", "--store", work / "planktonset22", archive, "--features", features)
            rows.append([features, images / run.seconds])
    show("Extraction", ("features", "images/s"), rows)


def drift(work):
    """A bank from the drifting demo's first year, then retraining, then retraining on spoiled labels."""
    generate(folder := work / "drift", drift=True)
    store, rows = folder / "store", []
    planktonray.extract(store, labels=folder / "labels")
    planktonray.train(store, years=2021)
    for labels in ("all years", "the last year's training images mislabelled"):
        result = planktonray.retrain(store)
        rows.append([labels, *result.comparison.sensitivity.values(), result.current == result.candidate])
        spoiled = "SELECT image_id, 'chain' AS label FROM labels WHERE year = 2023 AND split <> 'test'"
        pyarrow.csv.write_csv(planktonray.sql(store, spoiled), folder / "spoiled.csv")
        planktonray.label(store, folder / "spoiled.csv")
    show("Sensitivity in 2023", ("candidate from", "current bank", "candidate", "adopted"), rows, ".3f")


if __name__ == "__main__":
    work = Path(sys.argv[1]).resolve()
    for part in sys.argv[2:] or (*UNKNOWN, "speed", "drift"):
        compare(work, part) if part in UNKNOWN else {"speed": speed, "drift": drift}[part](work)
