import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from planktonray.detectors.prevalence import day_weights, find_mismatches, probabilities, to_evidence
from planktonray.detectors.probabilities import fit_calibration
from planktonray.detectors.sizes import fit_sizes

CLASSES = 12


def water(counts, seed=0, apart=2.5):
    """Classes as Gaussians, whose exact log probabilities are known."""
    y = np.repeat(range(len(counts)), counts)
    x = np.random.default_rng(seed).normal(size=(len(y), len(counts))) + apart * np.eye(len(counts))[y]
    return y, scipy.special.log_softmax(apart * x, 1)


def adjusted(logs):
    evidence = to_evidence(logs)
    return probabilities(evidence, day_weights(evidence)).argmax(1)


def test_rare_classes_are_no_longer_overcounted():
    y, logs = water([4000, 900, *[5] * (CLASSES - 2)])
    assert (logs.argmax(1) >= 2).sum() > 10 * (y >= 2).sum()
    assert (adjusted(logs) >= 2).sum() < 1.5 * (y >= 2).sum()


def test_the_start_of_a_bloom_and_an_unmistakable_first_cell_are_kept():
    y, logs = water([4000, 975, 25, *[0] * (CLASSES - 3)], apart=4.5)
    first_cell = np.where(np.arange(CLASSES) == 5, 0, -12.0)
    found = adjusted(np.vstack([logs, first_cell]))
    assert (found[:-1][y == 2] == 2).mean() >= 0.8 and found[-1] == 5


@given(arrays(np.uint8, st.tuples(st.integers(0, 30), st.just(4)), elements=st.integers(0, 52)))
def test_any_evidence_gives_probabilities_whatever_its_order(evidence):
    weights = day_weights(evidence)
    assert weights.min() > 0 and weights.sum() == pytest.approx(1)
    assert day_weights(evidence[::-1]) == pytest.approx(weights, abs=1e-3)
    assert probabilities(evidence, weights).sum(1) == pytest.approx(1, abs=1e-5)


def test_calibration_finds_the_scale_of_overconfident_scores():
    (y, logs), (test_y, test_logs) = (water([300] * CLASSES, seed) for seed in (0, 1))
    calibration = fit_calibration(7 * logs[None].astype(np.float32), y, np.full(CLASSES, 100))
    found = calibration.log_probabilities(7 * test_logs[None])
    assert 7 * calibration.weights[0] == pytest.approx(1, abs=0.1)
    assert np.exp(found.max(1)).mean() == pytest.approx((found.argmax(1) == test_y).mean(), abs=0.03)


def test_only_a_class_that_wins_many_untypical_images_is_a_mismatch():
    classes = np.repeat([0, 1, 2, 3], [100, 100, 100, 5])
    found = find_mismatches(classes, classes == 0, np.where(classes == 1, -3.0, 0))
    assert [(one.index, one.won, one.size_deviation) for one in found] == [(1, 100, -3), (2, 100, None)]


def test_an_odd_size_costs_unless_the_labelled_images_were_resized():
    natural = np.random.default_rng(0).lognormal(np.log([200, 100]), 0.15, (50, 2)).round()
    longest_side_fixed = (natural * 224 / natural.max(1, keepdims=True)).round()
    sizes = np.vstack([natural, np.full((50, 2), 224), longest_side_fixed])
    model = fit_sizes(sizes, np.repeat([0, 1, 2], 50), 1)
    assert model.resized.tolist() == [False, True, True]
    odd = np.array([[100, 200], [40, 20], [1000, 500], [600, 33], [np.nan, np.nan]])
    assert (model.penalty(odd, np.zeros(5, int)) > 3).tolist() == [False, True, True, True, False]
    assert not model.penalty(odd, np.ones(5, int)).any() and not model.log_likelihoods(odd).any()
