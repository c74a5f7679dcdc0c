import numpy as np
import pytest
import scipy
import torch
from hypothesis import given
from hypothesis import strategies as st

from planktonray import int8_products
from planktonray.features.int8.rounding import Moments, rounded
from planktonray.features.vit.model import Layer
from planktonray.int8_loops import finish, round_rows
from planktonray.int8_products import WIDEST, RoundedProduct, load_graph, product_graph


def both_ways(matrix, x):
    for worth in (np.inf, 0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(int8_products, "_WORTH_IMPORTS", worth)
            yield RoundedProduct(matrix)(x)


@given(st.integers(1, 40), st.integers(1, WIDEST), st.integers(1, 40), st.integers(0, 1000))
def test_a_rounded_product_is_close_and_the_same_in_integers_and_for_a_row_alone(rows, width, columns, seed):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, width), np.float32) * random.lognormal(0, 3, (rows, 1)).astype(np.float32)
    matrix = random.standard_normal((width, columns), np.float32)
    in_floats, in_integers = both_ways(matrix, x)
    assert (in_floats == in_integers).all() and (RoundedProduct(matrix)(x[:1]) == in_floats[:1]).all()
    typical = np.linalg.norm(x, axis=1, keepdims=True) * np.linalg.norm(matrix, axis=0) / width**0.5
    assert (np.abs(in_floats - x @ matrix) < 0.12 * typical).all()


def test_the_largest_sums_and_rows_of_zeros_are_exact():
    x = np.repeat(np.float32([[127], [-128], [0]]), WIDEST, 1)
    for y in both_ways(np.full((WIDEST, 1), 63, np.float32), x):
        assert y[:, 0].tolist() == [127 * 63 * WIDEST, -128 * 63 * WIDEST, 0]


@given(st.integers(1, 9), st.integers(1, 300), st.sampled_from([48, 128]), st.integers(0, 1000))
def test_each_value_goes_to_its_nearest_step_and_a_row_reaches_an_end_of_the_bytes(rows, width, zero, seed):
    random = np.random.default_rng(seed)
    x, (gain, shift) = (random.standard_normal((count, width), np.float32) for count in (rows, 2))
    levels, steps = round_rows(x, gain, shift, zero)
    assert (np.abs((x * gain + shift) / steps[:, None] - (levels.astype(int) - zero)) < 0.501).all()
    assert ((levels.min(1) == 0) | (levels.max(1) == 255)).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_and_no_other(bad):
    x = np.ones((3, 40), np.float32)
    x[1, 7] = bad
    for y in both_ways(np.ones((40, 2), np.float32), x):
        assert y[::2] == pytest.approx(40) and not np.isfinite(y[1]).any()


def test_a_product_is_finished_with_gelu_or_a_residual():
    x = np.linspace(-30, 30, 6000, dtype=np.float32).reshape(2, -1)
    steps, bias = np.float32([2, 0.5]), np.full(3000, 0.25, np.float32)
    activated, added = ((x - bias) / steps[:, None] for _ in range(2))
    finish(activated, steps, bias, None, True)
    finish(added, steps, bias, x**2, False)
    assert activated == pytest.approx(x * scipy.stats.norm.cdf(x), abs=4e-4)
    assert added == pytest.approx(x + x**2, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_weights_that_are_rounded_in_pairs_use_eight_bits_and_never_overflow(seed):
    torch.manual_seed(seed)
    seen = Moments(Layer(1, "qkv", torch.randn(200, 96) + seed, torch.zeros(200)))
    seen(torch.randn(500, 96) @ torch.randn(96, 96))
    weight = rounded(seen, in_pairs=True)["weight"].numpy().T
    assert np.abs(weight).max() > 64 and np.abs(weight[::2].astype(int) + weight[1::2]).max() == 127
    x = np.random.default_rng(seed).choice(np.uint8([0, 255]), (50, 96))
    assert (load_graph(product_graph(weight, np.ones(200, np.float32), 0))(x) == x.astype(int) @ weight).all()
