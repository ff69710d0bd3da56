"""What a loader delivers of the samples that survive."""

import numpy as np

from vlmprep.core.arrays import Ints
from vlmprep.core.problems import Verdict
from vlmprep.models.counts.costs import Costs
from vlmprep.models.counts.packing import count_packs
from vlmprep.models.trainers.rules import Outcomes
from vlmprep.options.budget import Budget

ENDLESS = 2**40
_MOST_SAMPLES_SIMULATED = 32768


def shuffled(lengths: Ints) -> Ints:
    return np.random.default_rng(0).choice(lengths, min(len(lengths), _MOST_SAMPLES_SIMULATED), replace=False)


def delivered_lengths(costs: Costs, outcomes: Outcomes, budget: Budget, rows: Ints) -> Ints:
    return np.minimum(
        costs.length[rows][outcomes.verdict[rows] < Verdict.DROPPED], budget.seq_length or ENDLESS
    )


def packs_per_epoch(lengths: Ints, buffer_size: int, seq_length: int) -> tuple[int, float]:
    """The number of packs, and how full they are, from a shuffled sample of `lengths`."""
    drawn = shuffled(lengths)
    packs = count_packs(drawn, buffer_size, seq_length)
    return round(packs * len(lengths) / len(drawn)), float(drawn.sum() / (packs * seq_length))
