"""Apply command-line overrides as a Bridge recipe does, and print what reached the encoder."""

# ruff: noqa: E402 - Bridge imports only after prepare_bridge().
import json
import sys
from dataclasses import dataclass, field

from vlmprep.training.trials.cpu_bridge import prepare_bridge

prepare_bridge()

from megatron.bridge.data.builders import energon
from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides
from megatron.training.config import TrainingConfig


@dataclass
class Model:
    """A real model's config can't be imported without a GPU build."""

    seq_length: int = 4096


@dataclass
class Recipe:
    dataset: energon.EnergonDatasetConfig
    model: Model = field(default_factory=Model)
    train: TrainingConfig = field(default_factory=TrainingConfig)


encoder_config = energon.QwenVLEnergonTaskEncoderConfig(hf_processor_path="unset")
recipe = Recipe(
    energon.EnergonDatasetConfig(seq_length=4096, micro_batch_size=2, task_encoder=encoder_config)
)
dataset = process_config_with_overrides(recipe, cli_overrides=sys.argv[1:]).dataset
dataset.finalize()
encoder = energon.build_energon_task_encoder(dataset)
limits = ("min_pixels", "max_pixels", "max_num_images", "max_num_frames", "max_visual_tokens")
reached = {name: getattr(encoder, name) for name in limits} | {
    "seq_length": encoder.seq_length,
    "packing_buffer_size": dataset.packing_buffer_size,
    "path": dataset.path,
    "do_sample_frames": encoder.image_processor.video_processor.do_sample_frames,
}
print(json.dumps(reached))
