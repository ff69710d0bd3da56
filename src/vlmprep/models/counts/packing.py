"""How samples become batches: padded side by side, or packed into one sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vlmprep.core.arrays import Ints

Packer = Callable[[Sequence[int], int], list[list[int]]]
"""From lengths and the room in a pack to the packs, each as places among the lengths."""
MOST_BYTES_WAITING = 256 * 2**20
"""Of the pictures that a loader worker keeps in memory while it fills a packing buffer."""


def fullest_packs(lengths: Sequence[int], room: int) -> list[list[int]]:
    """The longest sample that is left, then the subset that best fills the rest."""
    left, packs = sorted(range(len(lengths)), key=lambda place: -lengths[place]), []
    while left:
        rest = max(room - lengths[left[0]], 0)
        # Bit n is set if some of the samples so far add up to n.
        sums, reach, limit = [], 1, (2 << rest) - 1
        for at in range(1, len(left)):
            if lengths[left[at]] <= rest:
                sums.append((at, reach))
                if (reach := (reach | reach << lengths[left[at]]) & limit) >> rest:
                    break
        total, others = reach.bit_length() - 1, []
        for at, without in reversed(sums):
            if not without >> total & 1:
                total -= lengths[left[at]]
                others.append(left.pop(at))
        packs.append([left.pop(0), *others])
    return sorted(packs)  # Or a buffer's long samples would all be trained on before its short ones.


def first_fit_packs(lengths: Sequence[int], room: int) -> list[list[int]]:
    """Bridge's way: longest first, each into the first pack that has room."""
    packs: list[list[int]] = [[] for _ in lengths]
    rooms = np.full(len(lengths), room)
    for place in sorted(range(len(lengths)), key=lambda place: -lengths[place]):
        packs[first := int((rooms >= lengths[place]).argmax())].append(place)
        rooms[first] -= lengths[place]
    return list(filter(None, packs))


@dataclass(frozen=True)
class Batching:
    seq_length: int
    pads_to: int | None
    """The multiple that a batch is rounded up to. None if every batch and pack is padded to `seq_length`."""
    micro_batch: int = 1
    buffer: int | None = None
    """The samples that are packed together. None for no packing."""
    packer: Packer = fullest_packs
    pack_multiple: int = 1
    """What each sample in a pack is rounded up to."""

    def cost(self, lengths: Ints) -> tuple[int, int]:
        """The rows that the model gets for consecutive samples, and their tokens with the padding."""
        if not self.buffer:
            starts = np.arange(0, len(lengths), self.micro_batch)
            widths = self._rounded(np.maximum.reduceat(lengths, starts), self.pads_to or self.seq_length)
            return len(lengths), int((widths * np.diff(starts, append=len(lengths))).sum())
        widths = self._rounded(lengths, self.pack_multiple)
        buffers = (widths[at : at + self.buffer].tolist() for at in range(0, len(widths), self.buffer))
        packs = sum(len(self.packer(each, self.seq_length)) for each in buffers)
        return packs, int(widths.sum()) if self.pads_to else packs * self.seq_length

    def _rounded(self, lengths: Ints, multiple: int) -> Ints:
        return np.asarray(np.minimum(lengths + -lengths % multiple, self.seq_length))
