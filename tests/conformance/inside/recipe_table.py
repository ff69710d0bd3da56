"""Write vlmprep's table of recipes from Bridge's own: python -m tests.conformance.inside.recipe_table FILE"""

import csv
import math
import re
import sys
from collections import defaultdict

from tests.conformance.inside.cpu_recipes import import_recipes

ENCODERS = {
    "HFEnergonTaskEncoderConfig": "bridge-hf",
    "QwenVLEnergonTaskEncoderConfig": "bridge-qwen",
    "NemotronOmniEnergonTaskEncoderConfig": "bridge-nemotron",
}
PACKAGES = (
    *("qwen_vl", "gemma3_vl", "gemma4_vl", "ministral3", "nemotronh_multimodal"),
    *("muse_glimmer", "muse_spark_open", "inkling", "glm_vl"),
)
LIMITS = ("min_pixels", "max_pixels", "max_num_images", "max_num_frames", "max_visual_tokens")


def our_recipes(recipes):
    """Each recipe's function, with its names, shortest first."""
    names = defaultdict(list)
    for name in sorted(dir(recipes), key=lambda name: (len(name), name)):
        module = getattr(function := getattr(recipes, name), "__module__", "")
        if name.endswith("_config") and any(f".{package}." in module for package in PACKAGES):
            names[function].append(name)
    return names


def describe(function, names):
    """None for a recipe on text alone, which Bridge refuses to give Energon data."""
    from megatron.bridge.recipes.utils.dataset_utils import build_dataset_config

    config = function()
    model = config.model
    try:
        dataset = build_dataset_config(config, "energon")
    except ValueError as error:
        assert "exposing dataset.hf_processor_path" in str(error)
        return None
    path = dataset.task_encoder.hf_processor_path
    machine = re.search(r"_(\d+)gpu_(\w+?)_", function.__name__) or re.search(
        r"on (\d+) (\w+) GPUs", function.__doc__
    )
    tensor, context = model.tensor_model_parallel_size, model.context_parallel_size
    experts = (model.expert_tensor_parallel_size or 1) * model.expert_model_parallel_size
    limits = {name: getattr(dataset.task_encoder, name, None) for name in LIMITS}
    limits |= {"seq_length": dataset.seq_length, "packing_buffer_size": dataset.packing_buffer_size}
    is_fixed = max(model.pipeline_model_parallel_size, model.expert_model_parallel_size) > 1
    graphs = ("cuda_graph_impl", "vision_cuda_graph_impl")
    return {
        "names": " ".join(names),
        "model": path,
        "encoder": "bridge-inkling" if "Inkling" in path else ENCODERS[type(dataset.task_encoder).__name__],
        "gpus": machine[1],
        "gpus_per_node": 4 if machine[2].lower().startswith("gb") else 8,
        "gpu_multiple": model.pipeline_model_parallel_size * math.lcm(tensor * context, experts),
        "data_parallel": int(machine[1]) // (tensor * context * model.pipeline_model_parallel_size),
        "pipeline_stages": model.pipeline_model_parallel_size,
        "context_parallel": context,
        "length_multiple": math.lcm(
            2 * context if context > 1 else 1,
            context * tensor if model.sequence_parallel and tensor > 1 else 1,
        ),
        "global_batch_size": config.train.global_batch_size,
        "micro_batch_size": config.train.micro_batch_size,
        "pads_to": 0 if is_fixed or dataset.pad_to_max_length else dataset.pad_to_multiple_of,
        "loader_workers": dataset.num_workers,
        "shuffle_buffer": dataset.shuffle_buffer_size,
        "warmup_iters": config.scheduler.lr_warmup_iters,
        "save_interval": config.checkpoint.save_interval or 0,
        **{
            name: getattr(config.train, name) or getattr(config.validation, name) or 0
            for name in ("eval_interval", "eval_iters")
        },
        "freezes_language_model": int(getattr(model, "freeze_language_model", False)),
        "cuda_graphs": " ".join(name for name in graphs if getattr(model, name, None) not in (None, "none")),
        "limits": " ".join(f"{name}={value}" for name, value in limits.items() if value),
    }


if __name__ == "__main__":
    described = [describe(*recipe) for recipe in our_recipes(import_recipes()).items()]
    rows = list(filter(None, described))
    print(f"{len(rows)} of {len(described)}")
    with open(sys.argv[1], "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: row["names"]))
