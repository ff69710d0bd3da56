import random

import numpy as np

from vlmprep.core import problem_sets
from vlmprep.core.problem_sets import ProblemSets


def test_sets_of_200_problems_act_as_pythons_integers(monkeypatch):
    monkeypatch.setattr(problem_sets, "_WORDS", 4)
    rng = random.Random(0)
    a, b = ([rng.choice([0, 1 << 199, 1 << 62, rng.getrandbits(200)]) for _ in range(50)] for _ in range(2))
    mask, rows = rng.getrandbits(200), np.array([7, 3, 7])
    sets, expected = (
        (ProblemSets.of(a) | ProblemSets.of(b)) & ~mask,
        [(x | y) & ~mask for x, y in zip(a, b, strict=True)],
    )
    masks, kind = sets.distinct()
    assert [masks[each] for each in kind] == expected and len(masks) == len(set(expected))
    assert sets[rows][1] == expected[3]
    assert ProblemSets.of(a).has(1 << 199).tolist() == [x >> 199 == 1 for x in a]
