import numpy as np
import pytest

from planktonray.arrays import unit_rows
from planktonray.monitor.newcomers import find_newcomers

FORMS = np.random.default_rng(1).normal(size=(14, 32))


def water(each=200, recent=(), past=()):
    """Ten forms on 30 days, and further images of others in the last five days or before."""
    random = np.random.default_rng(0)
    forms = np.concatenate([random.integers(10, size=30 * each), recent, past]).astype(int)
    ages = [np.arange(30 * each) % 30, random.integers(5, size=len(recent)), random.integers(5, 30, size=len(past))]
    order = random.permutation(len(forms))
    points = unit_rows(FORMS[forms] + 0.7 * random.normal(size=(len(forms), 32)))
    return forms[order], find_newcomers(points[order], np.concatenate(ages)[order])


def test_two_newcomers_are_found_apart_and_whole():
    forms, found = water(recent=[10] * 30 + [11] * 900)
    assert sorted(np.bincount(forms[one.members]).argmax() for one in found) == [10, 11]
    for one in found:
        form = np.bincount(forms[one.members]).argmax()
        assert (forms[one.members] == form).mean() > 0.9 and len(one.members) > 0.8 * (forms == form).sum()


@pytest.mark.parametrize("recent", [0, 100, 5000])
def test_a_bloom_of_a_long_present_form_is_none(recent):
    assert water(recent=[10] * recent, past=[10] * 100)[1] == []


def test_the_same_share_is_missed_in_little_data_and_found_in_more():
    assert [len(water(each, [10] * (each // 40))[1]) for each in (80, 800)] == [0, 1]


def test_a_few_images_give_a_faint_finding_and_more_a_clear_one():
    assert [[one.is_clear for one in water(recent=[10] * count)[1]] for count in (5, 10, 30)] == [[], [False], [True]]


def test_a_short_past_gives_no_verdict():
    assert find_newcomers(unit_rows(FORMS), np.arange(len(FORMS)) % 6) == []
