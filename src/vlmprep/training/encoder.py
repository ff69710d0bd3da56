"""What the task encoders share: cooking, the budget, and Energon's bookkeeping."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from megatron.energon import Batch, Cooker, Sample, TaskEncoder, stateless

from vlmprep.budget import Budget
from vlmprep.shards.codec import FIELD_MAP, StoredChat, read_members
from vlmprep.tokens.families.family import Family
from vlmprep.tokens.thinning import UNSTATED_FPS
from vlmprep.training import CRUDE_CONFIG
from vlmprep.training.example import Example
from vlmprep.training.metadata import batch_metadata, sample_metadata
from vlmprep.training.processors import require_family
from vlmprep.training.sequence import TokenSequence
from vlmprep.training.skipping import Skip
from vlmprep.training.tokenizing import tokenize

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class ChatSample(StoredChat, Sample):  # type: ignore[misc]
    """Its media stay encoded, so that a shuffle buffer of videos is small."""


@dataclass(kw_only=True)
class EncodedSample(Sample):  # type: ignore[misc]
    """One sample, or a pack of several."""

    sample_keys: list[str]
    sequences: list[TokenSequence]


@dataclass(kw_only=True)
class EncodedBatch(Batch):  # type: ignore[misc]
    sample_keys: list[str]
    inputs: dict[str, Any]


class CookingTaskEncoder(TaskEncoder):  # type: ignore[misc]
    """Reads the crude samples that `CRUDE_CONFIG` gives as ChatSamples."""

    decoder = None
    field_map: Mapping[str, str] = FIELD_MAP

    def __init__(self) -> None:
        super().__init__()
        self.cookers = [Cooker(self.cook)]

    @stateless  # type: ignore[untyped-decorator]
    def cook(self, crude: dict[str, Any]) -> ChatSample:
        return ChatSample(**sample_metadata(crude), **vars(read_members(crude, self.field_map)))


class ChatTaskEncoder(CookingTaskEncoder):
    """A subclass names its family, and lays sequences out as a batch."""

    base_family: ClassVar[type[Family]]

    def __init__(self, processor: Any, budget: Budget | None = None) -> None:
        super().__init__()
        self.family = require_family(processor, self.base_family)
        self.processor = processor
        self.budget = budget or Budget()
        self._warned_of_timestamps = False

    def collate(self, samples: list[EncodedSample]) -> dict[str, Any]:
        raise NotImplementedError

    @stateless  # type: ignore[untyped-decorator]
    def encode_sample(self, sample: Any) -> EncodedSample:
        """Takes a ChatSample, or Megatron-Bridge's ChatMLSample."""
        example = Example.open(sample)
        if example.videos and not isinstance(sample, ChatSample):
            self._warn_of_timestamps()
        budget = self.budget
        if budget.max_num_images is not None and len(example.images) > budget.max_num_images:
            raise _skip(sample, f"{len(example.images)} images, above max_num_images={budget.max_num_images}")
        sequence = self._tokenize(sample, example).cut(budget.seq_length)
        if not sequence.supervised.any():
            raise _skip(sample, f"no answer token within seq_length={budget.seq_length}")
        return EncodedSample(**sample_metadata(sample), sample_keys=[sample.__key__], sequences=[sequence])

    @stateless  # type: ignore[untyped-decorator]
    def batch(self, samples: list[EncodedSample]) -> EncodedBatch:
        keys = [key for sample in samples for key in sample.sample_keys]
        return EncodedBatch(**batch_metadata(samples), sample_keys=keys, inputs=self.collate(samples))

    @stateless  # type: ignore[untyped-decorator]
    def encode_batch(self, batch: EncodedBatch) -> dict[str, Any]:
        """Training steps read a dictionary."""
        metadata = {field.name: getattr(batch, field.name) for field in fields(Batch)}
        return metadata | {"__keys__": batch.sample_keys} | batch.inputs

    def _tokenize(self, sample: Any, example: Example) -> TokenSequence:
        whole = tokenize(example.decoded(), self.processor, self.family, self.budget)
        self._require_room(sample, whole.visual_tokens)
        return whole

    def _require_room(self, sample: Any, visual_tokens: int) -> None:
        if (limit := self.budget.max_visual_tokens) is not None and visual_tokens > limit:
            raise _skip(sample, f"{visual_tokens} visual tokens, above max_visual_tokens={limit}")

    def _warn_of_timestamps(self) -> None:
        if not self._warned_of_timestamps:
            self._warned_of_timestamps = True
            logger.warning(
                "dataset.yaml passes no timestamps, so videos are taken to have %g frames a second. "
                "For the true times, load the dataset with dataset_config: %s.",
                UNSTATED_FPS,
                CRUDE_CONFIG,
            )


def _skip(sample: Any, reason: str) -> Exception:
    # Energon says nothing about a skipped sample.
    logger.warning("Skipping %s: %s", sample.__key__, reason)
    return Skip(reason)
