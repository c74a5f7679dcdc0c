"""The speed and memory of training and scoring: python -m benchmarks.banks [svm_scoring|training|rescoring]..."""

import shutil
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from sklearn.svm import OneClassSVM
from threadpoolctl import threadpool_limits

from benchmarks.common import show, timed
from benchmarks.releases import releases
from benchmarks.stores import vector_store
from planktonray.detectors.kinds.one_class import SVM


def svm_scoring(folder, classes=22, each=120):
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


def training(folder):
    rows = []
    for labels in (10_000, 100_000, 1_000_000):
        vector_store(store := folder / str(labels), labels)
        run = timed("train", "--store", store)
        rows.append([labels, run.seconds, run.driver_mb, run.largest_mb])
        shutil.rmtree(store)
    show(
        "`train`, whole command, 100 classes", ["labelled vectors", "seconds", "driver MB", "largest process MB"], rows
    )


def rescoring(folder, images=2_000_000):
    """Each release writes its own store. Ours also reads sizes, and adjusts the classes to each day."""
    rows = []
    for release in releases(folder, "benchmarks"):
        store, given = release.store("rescoring"), ", labelled=160_000" if release.name == "now" else ""
        making = f"from benchmarks.stores import vector_store; vector_store({str(store)!r}, {images}{given})"
        subprocess.run([sys.executable, "-c", making], cwd=release.code, check=True)
        for each in (200, 1000):
            timed("train", "--store", store, "--max-per-class", each, prefix=("env", "-C", release.code))
            run = timed("score", "--store", store, prefix=("env", "-C", release.code))
            rows.append([release.name, 100 * each, images / run.seconds, run.largest_mb])
        shutil.rmtree(store)
    header = ["release", "training images", "images/s", "largest process MB"]
    show(f"`score`, whole command, {images:,} vectors, 100 classes", header, rows, ".0f")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("svm_scoring", "training", "rescoring"):
            globals()[part](Path(scratch))
