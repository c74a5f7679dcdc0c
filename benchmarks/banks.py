"""The speed and memory of training and scoring: python -m benchmarks.banks"""

import json
import tempfile
import timeit
from pathlib import Path

import numpy as np
from sklearn.svm import OneClassSVM
from threadpoolctl import threadpool_limits

import planktonray
from benchmarks.common import repeat_real_bins, show, timed
from benchmarks.stores import vector_store
from planktonray.detectors.kinds.one_class import SVM


def svm_scoring(classes=22, each=120):
    random = np.random.default_rng(0)
    spreads = 8 / np.arange(1, 51) ** 0.5  # as after PCA
    groups = [(random.normal(size=50) + random.normal(size=(each, 50))) * spreads for _ in range(classes)]
    theirs = [OneClassSVM(nu=0.075).fit(z) for z in groups]
    ours = SVM.score_classes([SVM.fit_class(z, [0.075], 0)[0] for z in groups])
    x = np.tile(np.concatenate(groups), (8, 1))

    def loop():
        return np.stack([svm.decision_function(x) for svm in theirs], 1)

    with threadpool_limits(1):
        slow, fast = (len(x) / min(timeit.repeat(run, number=1, repeat=4)) for run in (loop, lambda: ours(x)))
    print(f"{classes} SVMs on one core: scikit-learn {slow:,.0f} rows/s, planktonray {fast:,.0f} ({fast / slow:.0f}x)")
    print(f"largest difference {np.abs(loop() - ours(x)).max():.1e}")


def main(folder):
    svm_scoring()
    rows = []
    for labels in (10_000, 100_000, 1_000_000):
        vector_store(store := folder / str(labels), labels)
        run = timed("train", "--store", store)
        rows.append([labels, run.seconds, run.driver_mb, run.largest_mb])
    show(
        "`train`, whole command, 100 classes", ["labelled vectors", "seconds", "driver MB", "largest process MB"], rows
    )
    scoring = labels / timed("score", "--store", store).seconds
    extraction = timed("extract", "--store", folder / "bins", repeat_real_bins(folder / "raw", 6000), "--json")
    warm = json.loads(extraction.output)
    rate = warm["images"] * warm["actors"] / warm["seconds"]["model"]
    print(f"\n`score` command: {scoring:,.0f} images/s, {scoring / rate:.0f}x warm extraction ({rate:.0f} images/s)")
    (image_id,) = planktonray.sql(store, "SELECT image_id FROM scores LIMIT 1")["image_id"].to_pylist()
    run = timed("similar", "--store", store, image_id)
    print(f"`similar` over {labels:,} vectors: {run.seconds:.1f} s, largest process {run.largest_mb:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
