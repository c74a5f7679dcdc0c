import pytest

from tests.support.mishaps import trial


@pytest.mark.parametrize("seed", [0, 203])  # the second loses the table of bins, and then skips a bin
def test_any_sequence_ends_in_the_views_of_one_clean_run(seed, tmp_path):
    trial(tmp_path, seed)
