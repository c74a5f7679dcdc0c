import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planktonray.arrays import nearest_rows, unit_rows
from planktonray.grouping import index
from planktonray.grouping.groups import Groups, as_points, favouring_rare, no_groups


def forms(counts, seed=0):
    y = np.random.default_rng(seed).permutation(np.repeat(range(len(counts)), counts))
    return y, np.random.default_rng(1).normal(size=(9, 40))[y] + 0.4 * np.random.default_rng(seed).normal(
        size=(len(y), 40)
    )


def grouped(x, count):
    groups = no_groups(x, sizes := np.ones((len(x), 2)))
    points = as_points(groups.metric, x, sizes)
    return Groups.from_bytes(groups.with_groups(points, count, 1).to_bytes()), points


def test_rare_forms_lead_groups_and_a_split_stays_within_its_group():
    y, x = forms([2000, 100, 15, 15])
    groups, points = grouped(x, 20)
    ids, _ = groups.assign(points)
    leaders = {group: np.bincount(y[ids == group]).argmax() for group in set(ids)}
    assert set(leaders.values()) == {0, 1, 2, 3} and np.mean([leaders[group] for group in ids] == y) > 0.99
    after, _ = groups.with_groups(points[ids == 1], 3, 21, parent=1).assign(points)
    assert set(after[ids == 1]) == {21, 22, 23} and (after[ids != 1] == ids[ids != 1]).all()


@settings(max_examples=12)
@given(st.integers(1, 25), st.integers(1, 30), st.booleans())
def test_any_few_images_can_be_grouped(images, count, identical):
    x = np.ones((images, 40)) if identical else forms([images])[1]
    groups, points = grouped(x, count)
    ids, typicality = groups.assign(points)
    assert 1 <= len(set(ids)) == groups.count <= count and np.isfinite(typicality).all()


def test_samples_favour_the_rare_and_cover_a_group():
    y, x = forms([5000, 50])
    points = unit_rows(np.column_stack([x * np.where(y, 1, 0.5)[:, None], 3 * (y == 0)]))
    assert (favouring_rare(points, 500)[:, -1] == 0).sum() > 15


def test_codes_keep_the_cosines():
    x = unit_rows(forms([200] * 5)[1] + 2)
    arrays = index.fit_index(x)
    cells, *coded = index.encode(arrays, x)
    assert index.cosines(arrays, x[:3], *coded) == pytest.approx(x @ x[:3].T, abs=0.005)
    assert cells[0] in index.cells_near(arrays, x[:1])


@given(st.integers(1, 200), st.integers(1, 70))
def test_nearest_rows_are_those_of_a_full_sort(count, wanted):
    rows = unit_rows(forms([count])[1])
    distances, numbers = nearest_rows(rows[:5], rows, wanted)
    every = np.linalg.norm(rows[:5, None] - rows, axis=2)
    assert distances == pytest.approx(np.sort(every)[:, :wanted], abs=2e-3)
    assert np.take_along_axis(every, numbers, 1) == pytest.approx(distances, abs=2e-3)
