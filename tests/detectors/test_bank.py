from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import EllipticEnvelope
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import OneClassSVM

from planktonray.arrays import unit_rows
from planktonray.detectors import kernel
from planktonray.detectors.bank import Bank, set_thresholds
from planktonray.detectors.measuring.metrics import Cell, auroc, measure, wilson
from planktonray.detectors.measuring.trials import Outcome, Trial, run_trial, with_folds
from planktonray.detectors.model import fit_models
from planktonray.detectors.projection import fit_projection, project
from planktonray.detectors.sample import TEST, TRAIN, Sample, training_split
from planktonray.detectors.settings import KINDS, Settings
from planktonray.detectors.thresholds import balanced_threshold
from planktonray.records import serial_map

WIDTH = 24
SCORES = st.lists(st.integers(-20, 20).map(float), min_size=1, max_size=15).map(np.array)


def blobs(sizes=(150, 150, 150), spreads=None, seed=0):
    random = np.random.default_rng(seed)
    y = np.repeat(range(len(sizes)), sizes)
    noise = random.normal(size=(len(y), WIDTH)) * np.array(spreads or [1] * len(sizes))[y, None]
    x = np.random.default_rng(1).normal(size=(20, WIDTH))[y] * 3 + noise + 5
    split = np.array([0, 0, 0, 1, 2])[np.arange(len(y)) % 5]
    return Sample(x.astype(np.float32), y, split, np.zeros(len(y), int), [f"c{i}" for i in range(len(sizes))])


def unsized(x):
    return np.full((len(x), 2), np.nan)


def fit(sample, **settings):
    settings, split = Settings(**{"components": 8} | settings), training_split(sample)
    return set_thresholds(fit_models(split, [settings], serial_map)[0], split, settings.accept)


@pytest.mark.parametrize("detector", KINDS)
def test_contract(detector):
    sample = blobs()
    bank, test = fit(sample, detector=detector), sample.split == TEST
    bank = bank.with_calibration(training_split(sample))
    found = bank.predict(sample.x[test], unsized(sample.x[test]))
    nearest, margin = found.nearest, found.margins
    assert np.exp(found.log_probabilities[np.arange(test.sum()), sample.y[test]]).mean() > 0.7
    assert (nearest == sample.y[test]).mean() > 0.97
    assert (margin >= 0).mean() > 0.85
    strangers = blobs((0, 0, 0, 0, 50)).x
    assert np.median(bank.predict(strangers, unsized(strangers)).margins) < np.median(margin)
    stored = Bank.from_bytes(bank.to_bytes())
    assert np.array_equal(stored.predict(sample.x[test], unsized(sample.x[test])).margins, margin)
    assert np.array_equal(
        fit(sample, detector=detector).predict(sample.x[test], unsized(sample.x[test])).margins, margin
    )
    assert stored.predict(sample.x[:0], unsized(sample.x[:0])).margins.shape == (0,)


@pytest.mark.parametrize(
    ("detector", "reference"),
    [
        ("ocsvm", OneClassSVM(nu=0.1)),
        ("lof", LocalOutlierFactor(novelty=True, contamination=0.1)),
        ("iforest", IsolationForest(contamination=0.1, random_state=0)),
        ("robust-covariance", EllipticEnvelope(contamination=0.1, random_state=0)),
    ],
)
def test_decision_values_are_scikit_learns(detector, reference):
    sample = blobs((60, 500))
    model = fit(sample, detector=detector, contamination=0.1).model
    z = project(model.fitted.shared, sample.x).astype(float)
    for index, ours in enumerate(model.scores(sample.x).T):
        expected = reference.fit(z[(sample.y == index) & (sample.split == TRAIN)]).decision_function(z)
        assert ours == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("rows", [15, 200])
def test_the_projection_is_min_max_standardise_pca(rows):
    x = blobs().x[:: 450 // rows]
    expected = make_pipeline(MinMaxScaler(), StandardScaler(), PCA(5, svd_solver="full")).fit_transform(x)
    assert np.abs(project(fit_projection(x, 5), x)) == pytest.approx(np.abs(expected), abs=2e-3)


@pytest.mark.parametrize("detector", ["ridge", "ocsvm"])
def test_no_fit_sees_a_left_out_class_or_a_test_image(detector):
    sample, trial = (
        blobs(),
        Trial((Settings(detector, components=8),), left_out=(1,), refit_projection=detector == "ocsvm"),
    )
    forbidden = (sample.y == 1) | (sample.split == TEST)
    poisoned = replace(sample, x=np.where(forbidden[:, None], np.float32(100), sample.x))
    (clean,), (dirty,) = run_trial(sample, trial), run_trial(poisoned, trial)
    others = ~forbidden[sample.split != TRAIN]
    assert np.array_equal(clean.score[others], dirty.score[others])
    assert np.array_equal(clean.margin[others], dirty.margin[others])
    assert 1 not in clean.nearest


def test_every_class_is_left_out_in_exactly_one_fold():
    trials = with_folds(Trial((Settings(),), withheld=(0,)), blobs((20,) * 8), 3)
    assert [trial.left_out for trial in trials] == [(), (1, 4, 7), (2, 5), (3, 6)]


@pytest.mark.parametrize("accept", [0.8, 0.95])
def test_the_stated_share_is_accepted_and_a_loose_class_does_not_absorb_novelty(accept):
    sizes, spreads = (4000, 1500, 1500, 1500), (2.5, 1, 1, 0.7)
    bank, fresh = fit(blobs(sizes, spreads), accept=accept), blobs(sizes, spreads, seed=5)
    accepted = bank.predict(fresh.x, unsized(fresh.x)).margins >= 0
    assert accepted.mean() == pytest.approx(accept, abs=0.025)
    assert accepted[fresh.y == 0].mean() > 1 - 2 * (1 - accept)
    novel = blobs((0,) * 4 + (30,) * 10).x
    assert (bank.predict(novel, unsized(novel)).margins < 0).mean() > 0.8


def test_landmarks_stand_in_for_a_large_training_set(monkeypatch):
    sample = blobs((400, 400, 10))
    exact = fit(sample).model.scores(sample.x)
    monkeypatch.setattr(kernel, "EXACT_UP_TO", 200)
    monkeypatch.setattr(kernel, "_FEWEST_LANDMARKS", 200)
    assert np.abs(fit(sample).model.scores(sample.x) - exact).mean() < 0.05


def test_learned_landmarks_follow_classes_of_several_forms_as_well_as_all_images_do(monkeypatch):
    """Each class has two opposite forms, so no class mean tells them apart."""
    random = np.random.default_rng(0)
    forms, y = random.normal(size=(4, 24)), random.choice(4, 3000, p=[0.6, 0.3, 0.07, 0.03])
    z = unit_rows(forms[y] * random.choice([-1, 1], (len(y), 1)) + 1.2 * random.normal(size=(len(y), 24)))

    def fitted():
        arrays = kernel.fit_regression(z[:2000], y[:2000], 0)
        return len(arrays["landmarks"]), (kernel.regressor(arrays)(z[2000:]).argmax(1) == y[2000:]).mean()

    count, exact = fitted()
    monkeypatch.setattr(kernel, "EXACT_UP_TO", 1000)
    monkeypatch.setattr(kernel, "_FEWEST_LANDMARKS", 40)
    few, learned = fitted()
    assert (count, few) == (2000, 40) and learned > exact - 0.01 > 0.85
    assert fitted() == (few, learned)


@pytest.mark.parametrize("detector", ["ridge", "ocsvm"])
def test_a_single_class(detector):
    bank = fit(blobs((300,)), detector=detector)
    assert (bank.predict(blobs((300,), seed=3).x, unsized(blobs((300,), seed=3).x)).margins >= 0).mean() > 0.85
    assert (bank.predict(blobs((0, 50, 50)).x, unsized(blobs((0, 50, 50)).x)).margins < 0).mean() > 0.9


def test_identical_images_do_not_break_a_fit():
    sample = blobs((20, 20))
    assert np.isfinite(
        fit(replace(sample, x=sample.x[sample.y * 20])).predict(sample.x, unsized(sample.x)).margins
    ).all()


@given(SCORES, SCORES)
def test_the_balanced_threshold_is_exact_at_any_scale(known, unknown):
    known, unknown = known * 1000, unknown * 1000
    threshold, _ = balanced_threshold(
        known, np.full(len(known), 1 / len(known)), unknown, np.full(len(unknown), 1 / len(unknown))
    )

    def gap(cut):
        return abs((known >= cut).mean() - (unknown < cut).mean())

    assert gap(threshold) == pytest.approx(min(map(gap, range(-20500, 21000, 500))))


@given(SCORES, SCORES)
def test_auroc_is_the_chance_that_a_known_image_scores_higher(known, unknown):
    assert auroc(known, unknown) == pytest.approx((np.sign(known[:, None] - unknown).mean() + 1) / 2)


def test_wilson_interval():
    assert wilson(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_the_rates_by_hand():
    # Two validation images put the threshold at 0. The test images are four of class a and two of class b.
    y, split = np.array([0, 1, 0, 0, 0, 0, 1, 1]), np.array([1, 1, 2, 2, 2, 2, 2, 2])
    sample = Sample(np.zeros((8, 1)), y, split, np.zeros(8, int), ["a", "b"])

    def outcome(left_out, nearest, scores):
        scores = np.array(scores, float)
        return Outcome(left_out, np.setdiff1d([0, 1], left_out), np.array(nearest), scores, scores + 5, 0, 1)

    average, a, b = measure(
        sample,
        Cell(),
        [
            outcome((), [0, 1, 0, 0, 1, 0, 1, 1], [1, 1, 2, 2, 2, -2, 2, 2]),
            outcome((0,), [1] * 8, [-1, 1, -9, -2, -2, 3, 2, 2]),
            outcome((1,), [0] * 8, [1, -1, 2, 2, 2, 2, 3, -2]),
        ],
    )
    names = ("sensitivity", "fnr", "misclassified", "specificity", "recall", "precision", "accepted", "caught")
    assert [a[name] for name in names] == [0.5, 0.25, 0.25, 0.75, 0.75, 1, 1, 0.25]
    assert [b[name] for name in names] == [1, 0, 0, 0.5, 1, 2 / 3, 1, 0]
    assert (average["sensitivity"], average["specificity"], average["threshold"]) == (0.75, 0.625, 0)
    assert average["sensitivity_low"] < 0.75 < average["sensitivity_high"]


def test_a_loose_class_does_not_rob_its_tight_twin():
    random, y = np.random.default_rng(0), np.arange(1500) % 3
    x = np.eye(3, WIDTH)[y] * 4 + random.normal(size=(1500, WIDTH)) * np.array([0.3, 1, 0.3])[y, None]
    sample = Sample(x.astype(np.float32), y, np.arange(1500) // 1000, np.zeros(1500, int), list("abc"))
    model = fit(sample, detector="mahalanobis").model
    level = replace(model, fitted=replace(model.fitted, shared=model.fitted.shared | {"offsets": np.zeros(3)}))
    between = x[y == 0] * 0.6 + x[y == 1] * 0.4
    assert model.fitted.shared["offsets"][1] > 0.1 and np.array_equal(
        model.nearest(between)[0], level.nearest(between)[0]
    )


@pytest.mark.parametrize("exact_up_to", [5000, 500])
def test_a_large_bank_scores_in_8_bits_as_one_without_that_mark_does_in_floating_point(exact_up_to, monkeypatch):
    monkeypatch.setattr(kernel, "EXACT_UP_TO", exact_up_to)
    sample = blobs((700, 700, 700), (2, 3, 4))
    bank = Bank.from_bytes(fit(sample).to_bytes())
    earlier = Bank.from_bytes(bank.to_bytes())
    assert earlier.model.fitted.shared.pop("rounded")
    rounded, plain = (one.predict(sample.x, unsized(sample.x)) for one in (bank, earlier))
    assert (rounded.nearest == plain.nearest).mean() > 0.995
    assert 0 < np.median(np.abs(rounded.margins - plain.margins)) < 0.05
