"""What `curate --merge-rows` would make of a dataset, from its stored facts."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from vlmprep.core.arrays import Ints, distinct
from vlmprep.core.problems import FITTING, Verdict, mask_of
from vlmprep.dataset.delivery import ENDLESS, arriving_lengths
from vlmprep.dataset.judged import Judged
from vlmprep.models.text.merging import text_allowance, without_repeats

_BYTES_IN_A_TOKEN, _BYTES_IN_A_TRACE = 4, 130


class Merged(NamedTuple):
    lengths: Ints
    """For each sample. 0 for one that is joined to another, or does not arrive."""
    saving: dict[str, float]


def as_merged(judged: Judged) -> Merged | None:
    """None if the dataset's table does not tell."""
    table, before = judged.table, arriving_lengths(judged)
    if table["merge_group"].null_count:
        return None
    lengths, room = before.copy(), judged.setup.budget.seq_length or ENDLESS
    text = judged.samples["text_length"] - judged.samples["processor_visual"]
    added, questions = text - table["shared_text"].to_numpy(), table["first_question"].to_numpy()
    may_shrink = judged.outcomes.problems.has(mask_of(FITTING)) & judged.rules.fits_samples
    for group in _groups(judged):
        for numbers in without_repeats([question] for question in questions[group].tolist()):
            first, grown = None, 0
            for row in map(group.__getitem__, numbers):
                grown += int(added[row])
                if first is not None and (
                    before[first] + grown <= room
                    or (may_shrink[first] and text[first] + grown <= text_allowance(room))
                ):
                    lengths[first], lengths[row] = min(before[first] + grown, room), 0
                else:
                    first, grown = row, 0
    joined, tokens = (lengths == 0) & (before > 0), int(before.sum() - lengths.sum())
    freed = table["size"].to_numpy() - _BYTES_IN_A_TOKEN * added - _BYTES_IN_A_TRACE
    saving = {"samples": int(joined.sum()), "tokens": tokens, "bytes": int(freed[joined].sum())}
    return Merged(lengths, saving | {"share": tokens / max(int(before.sum()), 1)})


def _groups(judged: Judged) -> list[list[int]]:
    keys = judged.table["merge_group"].to_numpy()
    kind = distinct(keys)[1]
    is_whole = judged.outcomes.verdict <= Verdict.ALTERED
    rows = np.flatnonzero((keys != 0) & (np.bincount(kind)[kind] > 1) & is_whole)
    splits = pc.dictionary_encode(judged.table["split"]).combine_chunks().indices.to_numpy()
    groups = defaultdict(list)
    for row, *key in zip(rows.tolist(), kind[rows].tolist(), splits[rows].tolist(), strict=True):
        groups[tuple(key)].append(row)
    return list(groups.values())
