import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmprep.tokens.packing import count_packs, padding_share


@given(st.lists(st.integers(1, 100), min_size=1, max_size=60), st.integers(1, 70))
def test_packs_are_those_of_plain_first_fit_decreasing(lengths, buffer_size):
    packs = 0
    for start in range(0, len(lengths), buffer_size):
        used = []
        for length in sorted(lengths[start : start + buffer_size], reverse=True):
            fitting = next((place for place, size in enumerate(used) if size + length <= 100), len(used))
            used[fitting : fitting + 1] = [sum(used[fitting : fitting + 1]) + length]
        packs += len(used)
    assert count_packs(np.array(lengths), buffer_size, 100) == packs


def test_padding_goes_to_the_longest_rounded_up_or_to_the_whole_length():
    lengths = np.array([100, 200, 290])
    assert padding_share(lengths, 2, 300, 128) == pytest.approx(1 - 590 / (2 * 256 + 300))
    assert padding_share(lengths, 2, 300, None) == pytest.approx(1 - 590 / 900)
