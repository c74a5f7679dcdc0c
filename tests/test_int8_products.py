import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planktonray import int8_products
from planktonray.int8_products import WIDEST, RoundedProduct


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
    x = np.repeat(np.float32([[127], [-127], [0]]), WIDEST, 1)
    for y in both_ways(np.full((WIDEST, 1), 63, np.float32), x):
        assert y[:, 0].tolist() == [127 * 63 * WIDEST, -127 * 63 * WIDEST, 0]
