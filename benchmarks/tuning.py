"""Tuned against frozen features: python -m benchmarks.tuning WORK_FOLDER [PART]...

The parts are planktonset22, chaetoceros, fish10, speed and drift.
Each tuning is one whole `tune` command with default settings. A repeat reuses what WORK_FOLDER holds.
"""

import json
import sys
import time
from pathlib import Path
from statistics import fmean, median

import pyarrow.csv

import planktonray
from benchmarks.common import DATA, VIT_S, WITHHELD, show, timed
from planktonray.features.device import prepare_process
from planktonray.pipeline.feature_sets import encoder_factory
from planktonray.sources.ifcb.bins import read_bin
from planktonray.sources.listing import list_source
from planktonray.sources.locations import Reader
from planktonray.store.storage import Store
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

    def measure(features, *options):
        result = answer("evaluate", *store, *unknown, "--features", features, *options, "--json")
        return [result[key] for key in MEASURES]

    header, rows = ("features", *MEASURES, "minutes"), []
    for seed in SEEDS.get(name, (0,)):
        seconds = timed("tune", *store, *unknown, "--name", f"seed-{seed}", "--seed", seed).seconds
        rows.append([f"seed-{seed}", *measure(f"seed-{seed}"), seconds / 60])
        show(name, header, rows[-1:], ".3f")
    if len(rows) > 1:
        rows.append(["mean", *map(fmean, list(zip(*rows, strict=True))[1:])])
    if name == "planktonset22":
        rows.append(["the paper's bank", *measure(VIT_S, "--detector", "ocsvm"), None])
    rows.append(["compact", *measure("compact"), None])
    show(f"{name}, withholding {len(UNKNOWN[name])} classes", header, rows, ".3f")


def speed(work):
    """Both encoders in turns on one core, as in an actor. The rest of extraction is the same for both."""
    prepare_process(1)
    store, bins = Store(work / "planktonset22"), list_source(str(DATA / "ifcb-bins"), ())
    images = [image for found in bins for image in read_bin(found.files, Reader()).images.values()]
    encoders = {
        name: encoder_factory(store, store.manifest(), name, None).build("cpu") for name in ("compact", "seed-0")
    }
    rates = {name: [] for name in encoders}
    for name in [*encoders] * 5:
        started = time.perf_counter()
        rates[name].append(len(encoders[name].encode(images)) / (time.perf_counter() - started))
    show("Real ROIs", ("features", "median images/s"), ([name, median(each)] for name, each in rates.items()))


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
