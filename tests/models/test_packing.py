import numpy as np
import pytest

from vlmprep.models.counts.packing import count_packs, padding_share


def test_a_buffer_is_packed_longest_first_and_apart_from_the_next():
    """`make conformance` holds the packer against Bridge's."""
    lengths = np.array([40, 40, 60, 60])
    assert [count_packs(lengths, buffer_size, 100) for buffer_size in (1, 2, 4)] == [4, 3, 2]


def test_padding_goes_to_the_longest_rounded_up_or_to_the_whole_length():
    lengths = np.array([100, 200, 290])
    assert padding_share(lengths, 2, 300, 128) == pytest.approx(1 - 590 / (2 * 256 + 300))
    assert padding_share(lengths, 2, 300, None) == pytest.approx(1 - 590 / 900)
