"""What stronger features cost and give: python -m benchmarks.transfer WORK_FOLDER [FEATURES[=DATA,DATA]]...

`public` is a backbone tuned once on planktonset99, without its test tenth and without planktonset22's test images and
withheld classes. Each data set takes it over with `tune --from`.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import planktonray
from benchmarks.common import DATA, WITHHELD, show
from benchmarks.planktonset import pictures, tuning_set, write_labelled_set
from benchmarks.water import as_bin, top1_shares

SETS = ("planktonset99", "planktonset22", "chaetoceros", "whoi-gallery")
FEATURES = ("compact", "public", "turned", "compact:vit_base_patch14_dinov2.lvd142m")


def tune_once(work):
    if not (work / "public").exists():
        planktonray.tune(
            work / "public", "public", labels=tuning_set(work / "tuning.zip"), unknown=WITHHELD, epochs=4, minutes=80
        )
    record = planktonray.status(work / "public")["feature_sets"]["public"]["tuning"]
    print({key: record[key] for key in ("images", "views", "seconds", "ended")})


def top1(work, store, features):
    """On the test tenth, from 60 labels a class at most."""
    taken, labels = Counter(), []
    for one in sorted(pictures(), key=lambda one: one.lot("few")):
        if not one.is_test and taken[one.label] < 60:
            taken[one.label] += 1
            labels.append(one)
    tenth = [one for one in pictures() if one.is_test]
    planktonray.run(
        store, as_bin(work / "tenth", tenth), labels=write_labelled_set(work / "few.zip", labels), features=features
    )
    return dict(zip(("top-1", "top-1, adjusted"), top1_shares(store, tenth), strict=True))


def measure(work, name, features):
    store, started = work / name, time.perf_counter()
    if features == "public":
        planktonray.tune(store, features, from_store=work / "public")
    if name == "planktonset99":
        figures = top1(work, store, features)
    else:
        planktonray.extract(store, labels=DATA / f"{name}.zip", features=features)
        result = planktonray.evaluate(store, features=features, unknown=WITHHELD * (name == "planktonset22"), folds=6)
        figures = {key: result[key] for key in ("recall", "balanced_point", "accepted", "caught")}
    show(f"{features} on {name}", [*figures, "seconds"], [[*figures.values(), time.perf_counter() - started]], ".3f")


if __name__ == "__main__":
    work = Path(sys.argv[1]).resolve()
    for given in sys.argv[2:] or FEATURES:
        features, _, names = given.partition("=")
        if features == "public":
            tune_once(work)
        for name in names.split(",") if names else SETS:
            measure(work, name, features)
