import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planktonray.detectors.measuring.audits import Stratum, allocate, estimate_totals, working_order

SIZES = st.lists(st.integers(1, 3000), min_size=1, max_size=10).map(np.array)


@given(SIZES, st.integers(20, 200))
def test_every_stratum_is_drawn_from_and_comes_early(images, size):
    counts = allocate(images, np.ones(len(images)), size)
    fewest = np.minimum(images, 2)
    assert counts.sum() == min(size, images.sum()) and (fewest <= counts).all() and (counts <= images).all()
    strata = np.repeat(range(len(images)), counts)
    places = working_order(strata, np.random.default_rng(size))
    assert sorted(places) == list(range(len(strata)))
    assert np.bincount(strata[places < fewest.sum()]).tolist() == fewest.tolist()


def test_estimates_are_unbiased_and_intervals_cover_although_the_bank_is_wrong():
    truth = np.array([[9000, 500, 10], [300, 2500, 20], [60, 30, 40]])
    believed = np.full((3, 3), 0.05) + 0.85 * np.eye(3)
    random, drawn, results = np.random.default_rng(0), allocate(truth.sum(1), np.ones(3), 300), []
    for _ in range(200):
        verdicts = [random.multivariate_hypergeometric(row, count) for row, count in zip(truth, drawn, strict=True)]
        results.append(estimate_totals(list(map(Stratum, truth.sum(1), verdicts, believed, strict=True))))
    totals, low, high = np.moveaxis(results, 1, 0)
    assert totals.mean(0) == pytest.approx(truth.sum(0), rel=0.1)
    assert ((low <= truth.sum(0)) & (truth.sum(0) <= high)).mean(0).min() > 0.9
    assert (high - low).mean(0).max() < 0.1 * truth.sum()


def test_a_census_has_no_uncertainty():
    figures = estimate_totals([Stratum(5, np.array([3, 2]), np.array([0.5, 0.5]))])
    assert np.array(figures).tolist() == [[3, 2]] * 3
