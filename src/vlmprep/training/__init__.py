"""Task encoders and collates that train on vlmprep's shards.

Each name is imported on first use, because they need torch, and some Megatron-Bridge.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlmprep.training.automodel import ShardDataset
    from vlmprep.training.bridge import QwenVLEncoderConfig
    from vlmprep.training.inkling import InklingEncoderConfig
    from vlmprep.training.kimi_batches import kimi_collate, split_microbatches
    from vlmprep.training.kimi_encoder import KimiTaskEncoder
    from vlmprep.training.qwen_encoder import QwenVLTaskEncoder

__all__ = [
    "CRUDE_CONFIG",
    "InklingEncoderConfig",
    "KimiTaskEncoder",
    "QwenVLEncoderConfig",
    "QwenVLTaskEncoder",
    "ShardDataset",
    "kimi_collate",
    "split_microbatches",
]

CRUDE_CONFIG = "crude.yaml"
"""Energon's `dataset_config` for these encoders. It passes every member, and needs no Megatron-Bridge."""

_MODULES = {
    "InklingEncoderConfig": "inkling",
    "KimiTaskEncoder": "kimi_encoder",
    "QwenVLEncoderConfig": "bridge",
    "QwenVLTaskEncoder": "qwen_encoder",
    "ShardDataset": "automodel",
    "kimi_collate": "kimi_batches",
    "split_microbatches": "kimi_batches",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
