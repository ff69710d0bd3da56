import random
from itertools import combinations

import numpy as np

from vlmprep.models.counts.packing import Batching, first_fit_packs, fullest_packs


def test_a_buffer_is_packed_apart_from_the_next():
    lengths = np.array([40, 40, 60, 60])
    for packer in (first_fit_packs, fullest_packs):
        assert [Batching(100, 1, 1, size, packer).cost(lengths)[0] for size in (1, 2, 4)] == [4, 3, 2]


def test_the_subset_that_fills_the_rest_beats_first_fit():
    lengths = [50, 40, 30, 30, 25, 25]
    assert (len(first_fit_packs(lengths, 100)), len(fullest_packs(lengths, 100))) == (3, 2)


def test_each_sample_is_packed_once_and_no_subset_fills_the_longest_ones_pack_better():
    rng = random.Random(0)
    for _ in range(200):
        lengths = [rng.randint(1, 100) for _ in range(rng.randint(1, 9))]
        packs = fullest_packs(lengths, 100)
        assert sorted(place for pack in packs for place in pack) == list(range(len(lengths)))
        sums = {pack[0]: sum(lengths[place] for place in pack) for pack in packs}
        longest, *others = sorted(lengths, reverse=True)
        possible = (longest + sum(some) for size in range(9) for some in combinations(others, size))
        assert max(sums.values()) <= 100
        assert sums[lengths.index(longest)] == max(each for each in possible if each <= 100)


def test_padding_goes_to_the_longest_rounded_up_or_to_the_whole_length():
    lengths = np.array([100, 200, 290])
    assert [Batching(300, pads_to, 2).cost(lengths)[1] for pads_to in (128, None)] == [2 * 256 + 300, 900]
