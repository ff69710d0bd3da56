"""The task-encoder config that lets Bridge's own encoder train Inkling 2, as `--encoder recipe` does.

Bridge's own config loads transformers' processor, which its collate then refuses for every batch.
"""

from dataclasses import dataclass
from typing import Any

from megatron.bridge.data.builders.energon import EnergonTaskEncoderConfig
from megatron.bridge.data.energon.hf_task_encoder import HFTaskEncoder
from megatron.bridge.models.inkling.data.processor import Inkling2Processor


@dataclass(kw_only=True)
class BridgeInklingEncoderConfig(EnergonTaskEncoderConfig):  # type: ignore[misc]
    """Bridge's `HFTaskEncoder`, with Bridge's own processor."""

    hf_processor_path: str
    hf_processor_revision: str | None = None

    def build_task_encoder(self, dataset_config: Any) -> Any:
        return HFTaskEncoder(
            Inkling2Processor.from_pretrained(self.hf_processor_path, revision=self.hf_processor_revision),
            seq_length=dataset_config.seq_length,
            pad_to_max_length=dataset_config.pad_to_max_length,
            pad_to_multiple_of=dataset_config.pad_to_multiple_of,
        )
