from dataclasses import replace

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from planktonray.arrays import unit_rows
from planktonray.detectors.interface import FitTask
from planktonray.detectors.kinds import linear_svm
from planktonray.detectors.sample import training_split
from planktonray.detectors.settings import Settings
from planktonray.detectors.whitening import class_weights
from planktonray.records import serial_map
from tests.detectors.test_bank import blobs


def fitted(sample):
    return linear_svm.fit(FitTask(training_split(sample), serial_map, 0), [Settings()])[0]


@pytest.mark.parametrize("sizes", [(20, 15, 25), (300, 60, 150), (10,) * 14], ids=["wide", "tall", "two tasks"])
def test_the_planes_are_scikit_learns(sizes):
    sample = blobs(sizes, [4] * len(sizes))
    arrays, train = fitted(sample).shared, training_split(sample).train
    x = unit_rows((train.x - arrays["0.centre"]) / arrays["0.spread"])
    expected = LinearSVC(C=linear_svm.COST, tol=1e-6).fit(x, train.y, class_weights(train.y)).decision_function(x)
    assert x @ arrays["0.planes"][:-1] + arrays["0.planes"][-1] == pytest.approx(expected, abs=0.03)


def test_fusion_is_the_mean_of_the_posteriors():
    sample = blobs(spreads=[4] * 3)
    fused = linear_svm.scorer(fitted(replace(sample, widths=(10, 14))))(sample.x)[0]
    parts = [linear_svm.scorer(fitted(replace(sample, x=x)))(x)[0] for x in np.split(sample.x, [10], 1)]
    assert fused == pytest.approx(np.mean(parts, 0), abs=1e-6)
    assert fused.min() >= 0 and fused.sum(1) == pytest.approx(1, abs=1e-5)


def test_posteriors_come_from_held_out_folds():
    """Noise in many dimensions is separable, but must not look certain."""
    noise = np.random.default_rng(0).normal(size=(450, 600)).astype(np.float32)
    assert linear_svm.scorer(fitted(replace(blobs(), x=noise)))(noise)[0].max(1).mean() < 0.55
