"""What a loader delivers of the samples that survive."""

import numpy as np

from vlmprep.core.arrays import Ints
from vlmprep.core.problems import Verdict
from vlmprep.dataset.judged import Judged
from vlmprep.models.counts.packing import Batching

ENDLESS = 2**40
MOST_SAMPLES_SIMULATED = 32768


def shuffled(lengths: Ints) -> Ints:
    return np.random.default_rng(0).choice(lengths, min(len(lengths), MOST_SAMPLES_SIMULATED), replace=False)


def arriving_lengths(judged: Judged) -> Ints:
    """For each sample. 0 for one that is skipped or dropped."""
    lengths = np.minimum(judged.costs.length, judged.setup.budget.seq_length or ENDLESS)
    return np.asarray(lengths * (judged.outcomes.verdict < Verdict.DROPPED))


def delivered_lengths(judged: Judged, rows: Ints) -> Ints:
    lengths = arriving_lengths(judged)[rows]
    return np.asarray(lengths[lengths > 0])


def packs_per_epoch(lengths: Ints, batching: Batching) -> tuple[int, float]:
    """The number of packs, and how full they are, from a shuffled sample of `lengths`."""
    packs, _ = batching.cost(drawn := shuffled(lengths))
    return round(packs * len(lengths) / len(drawn)), float(drawn.sum() / (packs * batching.seq_length))
