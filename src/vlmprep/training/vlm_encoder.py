"""The Energon task encoders: one for any family, and its cases."""

from typing import Any

from megatron.energon import stateless

from vlmprep.core.errors import UsageError
from vlmprep.models.families.kimi_k25 import KimiK25
from vlmprep.models.families.qwen2_vl import Qwen25VL
from vlmprep.options.budget import Budget
from vlmprep.training.automodel_batches import automodel_batch
from vlmprep.training.bridge_batches import packed_batch, padded_batch
from vlmprep.training.encoder import ChatTaskEncoder, EncodedSample
from vlmprep.training.fitting import FittedExample
from vlmprep.training.metadata import sample_metadata
from vlmprep.training.qwen_pixels import can_defer
from vlmprep.training.qwen_tokenizing import tokenize_to_bytes
from vlmprep.training.sequence import TokenSequence


class VLMTaskEncoder(ChatTaskEncoder):
    """Packs when the budget has a `packing_buffer_size`. Give Energon the same one, and a batch size of 1.

    `pad_to_multiple_of` rounds up the width of a padded batch, and of each sequence in a pack.
    """

    def __init__(
        self,
        processor: Any,
        budget: Budget | None = None,
        *,
        pad_to_multiple_of: int = 1,
        pad_to_seq_length: bool = False,
    ) -> None:
        super().__init__(processor, budget)
        seq_length = self.budget.seq_length
        if pad_to_multiple_of < 1:
            raise UsageError(f"pad_to_multiple_of is {pad_to_multiple_of}. Give a number above 0.")
        if pad_to_seq_length and seq_length is None:
            raise UsageError("pad_to_seq_length needs a length. Give the budget a seq_length.")
        if self.budget.packing_buffer_size and seq_length and seq_length % pad_to_multiple_of:
            raise UsageError(
                f"Packed sequences are padded to a multiple of {pad_to_multiple_of}. "
                f"Make seq_length ({seq_length}) one too."
            )
        self.pad_to_multiple_of = pad_to_multiple_of
        self.pad_to_seq_length = pad_to_seq_length
        self._defers_pixels = issubclass(self.family, Qwen25VL) and all(
            map(can_defer, (processor.image_processor, processor.video_processor))
        )

    def select_samples_to_pack(self, samples: list[EncodedSample]) -> list[list[EncodedSample]]:
        """Longest first, each into the first pack that has room."""
        if not (self.budget.packing_buffer_size and self.budget.seq_length):
            raise UsageError(
                "Energon is packing, but the budget has no packing_buffer_size. Give it the same."
            )
        packs: list[list[EncodedSample]] = []
        rooms: list[int] = []
        for sample in sorted(samples, key=lambda sample: -self._width(len(sample.sequences[0]))):
            width = self._width(len(sample.sequences[0]))
            index = next((index for index, room in enumerate(rooms) if width <= room), len(packs))
            if index == len(packs):
                packs.append([])
                rooms.append(self.budget.seq_length)
            packs[index].append(sample)
            rooms[index] -= width
        return packs

    @stateless  # type: ignore[untyped-decorator]
    def pack_selected_samples(self, samples: list[EncodedSample]) -> EncodedSample:
        return EncodedSample(
            **sample_metadata(samples[0]),
            sample_keys=[key for sample in samples for key in sample.sample_keys],
            sequences=[sequence for sample in samples for sequence in sample.sequences],
        )

    def collate(self, samples: list[EncodedSample]) -> dict[str, Any]:
        sequences = [sequence for sample in samples for sequence in sample.sequences]
        widths = [self._width(len(sequence)) for sequence in sequences]
        full_width = self.budget.seq_length if self.pad_to_seq_length else None
        if not self.budget.packing_buffer_size:
            return padded_batch(sequences, full_width or max(widths), self.processor, self._own)
        if len(samples) > 1:
            raise UsageError(f"A pack is a whole batch, but the batch size is {len(samples)}. Make it 1.")
        if full_width:
            widths[-1] += full_width - sum(widths)
        return packed_batch(sequences, widths, self.processor, self._own)

    def _tokenize(self, fitted: FittedExample) -> TokenSequence:
        if self._defers_pixels:
            return tokenize_to_bytes(fitted, self.processor)
        return super()._tokenize(fitted)

    def _width(self, length: int) -> int:
        width = length + -length % self.pad_to_multiple_of
        return min(width, self.budget.seq_length or width)


class QwenVLTaskEncoder(VLMTaskEncoder):
    """From Qwen2-VL to Qwen3.5 and later."""

    base_family = Qwen25VL


class KimiTaskEncoder(VLMTaskEncoder):
    """Gives the batches of `vlm_collate`, but skips the samples that can't be fitted. It does not pack."""

    base_family = KimiK25

    def collate(self, samples: list[EncodedSample]) -> dict[str, Any]:
        sequences = [sequence for sample in samples for sequence in sample.sequences]
        width = self.budget.seq_length if self.pad_to_seq_length else None
        return automodel_batch(sequences, width, self.processor, self._own)
