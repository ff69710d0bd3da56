"""Run printed launches up to the point where training would start, and print what each has configured.

Bridge's launcher is not in its wheel. For a command that uses it, this takes the same steps.
"""

import importlib
import json
import os
import sys

from tests.conformance.inside.cpu_recipes import import_recipes

recipes = import_recipes()
LIMITS = ("min_pixels", "max_pixels", "max_num_images", "max_num_frames", "max_visual_tokens")


def through_the_launcher(command):
    from megatron.bridge.recipes.utils.dataset_utils import build_dataset_config
    from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides

    words = command[command.index("--recipe") :]
    config = getattr(recipes, words[1])()
    if "--dataset" in words:
        config.dataset = build_dataset_config(config, "energon")
    return process_config_with_overrides(config, cli_overrides=[word for word in words if "=" in word])


def through_its_own_file(code, overrides):
    started = []
    for loop in ("finetune", "pretrain"):
        module = importlib.import_module(f"megatron.bridge.training.{loop}")
        setattr(module, loop, lambda config, step: started.append(config))
    sys.argv[1:] = overrides
    exec(code, {})
    return started[0]


def configured(launch):
    from megatron.bridge.data.base import DatasetBuildContext
    from megatron.bridge.data.builders import energon
    from megatron.bridge.training.config import runtime_config_update

    os.environ.pop("CUDA_DEVICE_MAX_CONNECTIONS", None)  # An earlier recipe may have set it.
    os.environ["WORLD_SIZE"] = str(launch["gpus"])
    if launch["recipe_code"]:
        config = through_its_own_file(launch["recipe_code"], launch["overrides"])
    else:
        config = through_the_launcher(launch["command"])
    runtime_config_update(config)
    dataset = config.dataset
    reached = {name: getattr(dataset.task_encoder, name, None) for name in LIMITS} | {
        "seq_length": dataset.seq_length,
        "packing_buffer_size": dataset.packing_buffer_size,
        "path": dataset.path,
        "encoder": type(dataset.task_encoder).__name__,
        "train_iters": config.train.train_iters,
    }
    if launch.get("load"):
        dataset.num_workers = 0
        train, _, _ = energon.EnergonDatasetBuilder(dataset).build(DatasetBuildContext(1, 0, 0))
        reached["supervised"] = int(next(train)["loss_mask"].sum())
    return reached


def attempt(launch):
    try:
        return configured(launch)
    except Exception as error:
        return {"error": f"{launch['recipe']}: {error!r}"}


with open(sys.argv[1]) as file:
    print(json.dumps([attempt(launch) for launch in json.load(file)]))
