from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planktonray.grouping.look_alikes import look_alike_groups
from planktonray.monitor.episodes import Day
from planktonray.monitor.instrument import InstrumentState, instrument_changes
from planktonray.monitor.limits import paper_episodes, watch_episodes
from planktonray.monitor.morphology import morphology_episodes
from planktonray.monitor.rate import rate_episodes
from planktonray.monitor.summaries import DaySummary, class_moments
from planktonray.records import Level

START = date(2020, 1, 1)


def day(number):
    return START + timedelta(days=int(number))


def series(factors, images=5000, numbers=None, seed=0):
    """Overdispersed counts around 5%, multiplied by `factors`."""
    random = np.random.default_rng(seed)
    counts = random.poisson(images * 0.05 * np.array(factors) * random.lognormal(0, 0.15, len(factors)))
    numbers = range(len(factors)) if numbers is None else numbers
    return [Day(day(n), images + int(count), int(count), count / 100) for n, count in zip(numbers, counts, strict=True)]


def spans(episodes):
    return [((episode.starts - START).days, (episode.ends - START).days) for episode in episodes]


def test_ordinary_and_drifting_series_are_quiet():
    assert rate_episodes(series([1] * 700)) == []
    assert rate_episodes(series(np.linspace(1, 5, 700))) == []


@pytest.mark.parametrize("length", [1, 3, 30])
def test_an_event_is_one_episode_however_long(length):
    assert spans(rate_episodes(series([1] * 50 + [5] * length + [1] * 20))) == [(50, 49 + length)]


def test_a_lasting_change_becomes_the_usual_level():
    assert spans(rate_episodes(series([1] * 50 + [5] * 200))) == [(50, 95)]


def test_thin_days_neither_raise_nor_end_an_episode():
    days = series([1] * 50 + [5] * 6)
    days[20], days[52], days[53] = Day(day(20), 3, 3), Day(day(52), 2, 0), Day(day(53), 0, 0)
    assert spans(rate_episodes(days)) == [(50, 55)]


def test_weekly_sampling_and_gaps():
    assert spans(rate_episodes(series([1] * 20 + [6] * 3, numbers=range(0, 161, 7)))) == [(140, 154)]
    assert rate_episodes(series([1] * 50 + [2.2] * 10, numbers=[*range(50), *range(200, 210)])) == []


def test_the_end_of_a_known_bloom_is_no_event():
    assert (
        rate_episodes(
            [replace(one, images=one.images * (8 if index < 30 else 1)) for index, one in enumerate(series([1] * 50))]
        )
        == []
    )


@pytest.mark.parametrize(("gap", "images", "is_raised"), [(1, 5000, True), (5, 5000, False), (1, 300, False)])
def test_a_spent_budget_keeps_rises_after_a_gap_and_on_a_thin_day_quiet(gap, images, is_raised):
    last = [replace(one, per_ml=None) for one in series([4], images, [99 + gap])]
    assert spans(rate_episodes(series([1] * 100) + last)) == [(99 + gap, 99 + gap)]
    episodes = rate_episodes(series(([1] * 19 + [2.8]) * 4 + [1] * 20) + last)
    assert (episodes[-1].starts == last[0].day) == is_raised


def test_a_rise_that_comes_every_year_stops_being_news():
    episodes = rate_episodes(series(([1] * 100 + [5] * 10 + [1] * 255) * 3 + [1] * 100 + [30] * 5))
    assert [start for start, _ in spans(episodes)] == [100, 465, 1195]


@given(
    st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 300), st.integers(1, 40)), max_size=40), st.integers(0, 40)
)
def test_the_future_changes_no_start(values, cut):
    numbers = np.cumsum([step for _, _, step in values])
    days = [Day(day(n), known + count, count) for (known, count, _), n in zip(values, numbers, strict=True)]
    seen = {one.day for one in days[:cut]}
    assert [e.starts for e in rate_episodes(days[:cut])] == [e.starts for e in rate_episodes(days) if e.starts in seen]


def test_plain_thresholds():
    days = series([1] * 20 + [5, 1, 5] + [1] * 5)
    assert spans(paper_episodes(days, limit=700)) == [(20, 22)]
    assert any(start <= 20 <= end for start, end in spans(paper_episodes(days)))
    (episode,) = watch_episodes([*days, Day(day(40), 9, 9, None)], "Dinophysis", [Level("Dinophysis", 7)])
    assert (spans([episode]), episode.taxon) == ([(20, 22)], "Dinophysis")


def summaries(shift=lambda number: 0, day_effect=0.0, images=lambda number: 60):
    random, days = np.random.default_rng(0), []
    for number in range(60):
        vectors = random.normal(size=(images(number), 16)) + random.normal(size=16) * day_effect + shift(number)
        days.append(DaySummary(day(number), *class_moments(vectors, np.zeros(len(vectors), int), 1)))
    return days


def test_morphology():
    (episode,) = morphology_episodes(summaries(shift=lambda number: 0.8 * (number >= 40)), {0: "a"})
    assert (episode.starts, episode.taxon) == (day(40), "a")
    assert morphology_episodes(summaries(), {0: "a"}) == []


def test_images_of_one_day_do_not_count_as_independent():
    assert (
        morphology_episodes(summaries(day_effect=0.5, images=lambda number: 5000 if number % 7 else 3), {0: "a"}) == []
    )


def test_a_site_with_many_rises_raises_its_own_bar_and_still_sees_a_large_one():
    random = np.random.default_rng(0)
    factors = [factor for size in random.uniform(2.1, 2.9, 48) for factor in [1] * 29 + [size]] + [1] * 20 + [8]
    frugal, lavish = (spans(rate_episodes(series(factors), budget)) for budget in (2, 50))
    assert len(frugal) <= 1.5 * 2 * 4 < len(lavish) / 2 and frugal[-1] == (1460, 1460)


def test_grouping_by_likeness():
    vectors = np.eye(8)[[0, 1, 0, 1, 0, 1, 1, 2]] + np.random.default_rng(0).normal(0, 0.05, (8, 8))
    assert [sorted(group) for group in look_alike_groups(vectors)] == [[1, 3, 5, 6], [0, 2, 4], [7]]


def test_instrument_changes():
    usual = InstrumentState("IFCB1", '{"pmt_a_voltage": 0.45}', 200, 4.5, None, 50)
    changed = replace(usual, settings='{"pmt_a_voltage": 0.6}', brightness=170)
    assert (
        instrument_changes([usual], [changed])
        == "Changed: pmt a voltage 0.45 to 0.6; background brightness 200 to 170."
    )
    assert instrument_changes([usual], [usual]).startswith("No change")


def test_an_instrument_swap_is_named():
    usual = InstrumentState("IFCB1", None, None, None, None, None)
    assert instrument_changes([usual], [replace(usual, instrument="IFCB2")]) == "Changed: instrument IFCB1 to IFCB2."


def test_chance_alone_raises_nothing_from_low_counts():
    counts = np.random.default_rng(0).binomial(100, 0.05, 1500)
    assert rate_episodes([Day(day(number), 100, int(count)) for number, count in enumerate(counts)]) == []
