"""How much of a batch is padding, and how full Energon's packs get."""

import numpy as np

from vlmprep.core.arrays import Ints


def padding_share(
    lengths: Ints, micro_batch_size: int, seq_length: int | None, multiple: int | None
) -> float:
    """The share of padding in batches of consecutive `lengths`, which are within `seq_length`.

    A batch is padded to its longest sample, rounded up to `multiple`; without that, to `seq_length`.
    """
    starts = np.arange(0, len(lengths), micro_batch_size)
    padded = np.maximum.reduceat(lengths, starts)
    if multiple:
        padded = np.minimum(-(-padded // multiple) * multiple, seq_length or np.inf)
    elif seq_length:
        padded = np.full(len(starts), seq_length)
    return float(1 - lengths.sum() / (padded * np.diff(starts, append=len(lengths))).sum())


def count_packs(lengths: Ints, buffer_size: int, seq_length: int) -> int:
    """The packs that first-fit decreasing makes of each buffer of consecutive `lengths`."""
    buffer_size = min(buffer_size, len(lengths))
    buffers = np.pad(lengths, (0, -len(lengths) % buffer_size)).reshape(-1, buffer_size)
    room = np.full(buffers.shape, seq_length, np.int32)
    rows, opened = np.arange(len(buffers)), 0
    for length in -np.sort(-buffers, axis=1).T:  # All buffers at once, longest sample first.
        first_fit = (room[:, : opened + 1] >= length[:, None]).argmax(axis=1)
        room[rows, first_fit] -= length
        opened = max(opened, int(first_fit.max()) + 1)
    return int((room < seq_length).sum())
