"""The Energon task encoder for Kimi-K2.5."""

from typing import Any

from vlmprep.core.errors import UsageError
from vlmprep.models.families.kimi_k25 import KimiK25
from vlmprep.options.budget import Budget
from vlmprep.training.encoder import ChatTaskEncoder, EncodedSample
from vlmprep.training.kimi_batches import kimi_batch


class KimiTaskEncoder(ChatTaskEncoder):
    """Gives the batches of `kimi_collate`, but skips the samples that can't be fitted. It does not pack."""

    base_family = KimiK25

    def __init__(
        self, processor: Any, budget: Budget | None = None, *, pad_to_seq_length: bool = False
    ) -> None:
        super().__init__(processor, budget)
        if pad_to_seq_length and self.budget.seq_length is None:
            raise UsageError("pad_to_seq_length needs a length. Give the budget a seq_length.")
        self.pad_to_seq_length = pad_to_seq_length

    def collate(self, samples: list[EncodedSample]) -> dict[str, Any]:
        sequences = [sequence for sample in samples for sequence in sample.sequences]
        return kimi_batch(
            sequences, self.budget.seq_length if self.pad_to_seq_length else None, self.processor
        )
