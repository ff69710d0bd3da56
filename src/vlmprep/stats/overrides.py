"""A dataset and a budget, as overrides for a Megatron-Bridge recipe."""

import re
from pathlib import Path

from vlmprep.budget import Budget
from vlmprep.tokens.target import Target

_ENCODER_LIMITS = ("min_pixels", "max_pixels", "max_num_images", "max_num_frames", "max_visual_tokens")


def _value(value: object) -> str:
    if value is None:
        return "null"
    if re.fullmatch(r"[\w./@+-]+", text := str(value), re.ASCII):
        return text
    return '"' + text.replace('"', r"\"") + '"'  # Hydra gives most other characters a meaning.


def bridge_overrides(path: Path, target: Target, budget: Budget, *, has_val: bool) -> list[str]:
    """Empty for a model that is not trained through Bridge's Qwen-VL recipes."""
    if "bridge-qwen" not in target.family.encoders:
        return []
    values: dict[str, object] = {
        "dataset.path": path,
        "dataset.task_encoder.hf_processor_path": target.spec.folder or target.spec.model,
    }
    if budget.seq_length:
        values |= {"dataset.seq_length": budget.seq_length, "model.seq_length": budget.seq_length}
    for name in filter(target.rules.limits.__contains__, _ENCODER_LIMITS):
        limit = getattr(budget, name)
        # The config of Bridge's Qwen encoder has no null for its pixel bounds.
        if limit is None and name.endswith("_pixels"):
            limit = target.family.image_bounds[name == "max_pixels"]
        if limit != getattr(Budget, name) or target.encoder == "bridge-hf":  # Whose defaults are others.
            values[f"dataset.task_encoder.{name}"] = limit
    if budget.packing_buffer_size and "packing_buffer_size" in target.rules.limits:
        values["dataset.packing_buffer_size"] = budget.packing_buffer_size
        values |= {"dataset.micro_batch_size": 1, "train.micro_batch_size": 1}
    if not has_val:
        values["dataset.do_validation"] = "false"
    return [f"{name}={_value(value)}" for name, value in values.items()]
