"""`vlmprep train-command`: the Megatron-Bridge launch that a dataset's counts hold for."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from vlmprep.commands.train_command.refusals import crash_in_model, loader_failure
from vlmprep.commands.train_command.run_folder import folder_settings, given_folder, own_folder
from vlmprep.core.errors import UsageError, VlmprepError
from vlmprep.dataset.delivery import delivered_lengths, packs_per_epoch
from vlmprep.dataset.judged import Judged
from vlmprep.dataset.setup import Setup, open_setup
from vlmprep.dataset.tables import load_table
from vlmprep.dataset.verdicts import verdict_report
from vlmprep.models.launch.installing import install_command
from vlmprep.models.launch.overrides import (
    OLD_EVAL_SETTINGS,
    as_overrides,
    bridge_overrides,
    packing_buffer,
    processor_fetch,
)
from vlmprep.models.launch.placement import Placement
from vlmprep.models.processor_files import fingerprint
from vlmprep.models.recipes import Recipe, usual_recipe
from vlmprep.options.commands import TrainCommand
from vlmprep.options.declaring import require
from vlmprep.storage.paths import is_remote, path_of

_LAUNCHER = "scripts/training/run_recipe.py"
_USUAL_INTERVAL, _MOST_EVAL_ITERS = 500, 32
_STEP_PACKAGES = {"qwen3_vl_step": "models.qwen_vl"}
_RECIPE_CODE = """\
import sys

from megatron.bridge.{step} import forward_step
from megatron.bridge.recipes import {recipe}
from megatron.bridge.recipes.utils.dataset_utils import build_dataset_config
from megatron.bridge.training.{loop} import {loop}
from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides
from {module} import {encoder}

config = {recipe}()
config.dataset = build_dataset_config(config, "energon")
config.dataset.task_encoder = {encoder}(hf_processor_path="{model}")
{loop}(process_config_with_overrides(config, cli_overrides=sys.argv[1:]), forward_step)
"""


def train_command(options: TrainCommand) -> dict[str, Any]:
    setup = open_setup(path_of(options.dataset), options.overrides)
    target = setup.target
    packing = packing_buffer(target, setup.budget)
    recipe = target.recipe or usual_recipe(target.family, target.spec.model, target.encoder, bool(packing))
    if recipe is None:
        raise UsageError(
            f"vlmprep knows no Megatron-Bridge recipe for {target.spec.model} ({target.family.name}). "
            "'vlmprep recipes' lists those that it knows. For Kimi-K2.5, see docs/training.md."
        )
    _require_trainable(setup)
    placement = Placement.of(recipe, options.gpus, options.nodes)
    micro_batch = 1 if packing else recipe.micro_batch_size
    least_batch = micro_batch * placement.data_parallel
    global_batch = options.global_batch_size or least_batch * max(
        round(recipe.global_batch_size / least_batch), 1
    )
    _require_fit(setup, recipe, placement, global_batch, micro_batch)

    judged = Judged(setup, load_table(setup, options.num_workers))
    train, val = (_per_epoch(judged, recipe, split) for split in ("train", "val"))
    loaders, unit = placement.data_parallel * max(recipe.loader_workers, 1), "packs" if packing else "samples"
    if train < loaders:
        raise VlmprepError(
            f"{setup.path} delivers {train:,} {unit} to train on, and each of the {loaders} loader workers "
            f"of {recipe.name} needs one. See 'vlmprep stats', or choose a smaller recipe."
        )
    if not val:
        no_val: str | None = "val has no sample. For some, raise --validation-fraction when converting."
    elif val < loaders:
        no_val = f"val delivers {val} {unit}, and {loaders} loader workers each need one."
    else:
        no_val = loader_failure(judged, "val", loaders, micro_batch)
    if refusal := (
        crash_in_model(judged, "train")
        or (None if no_val else crash_in_model(judged, "val"))
        or loader_failure(judged, "train", loaders, micro_batch)
    ):
        raise VlmprepError(refusal)

    iterations = math.ceil(options.epochs * train / global_batch - 1e-9)
    values = _schedule(recipe, iterations, global_batch, 0 if no_val else val)
    values |= _mended(recipe, bool(packing))
    if options.checkpoint:
        values["checkpoint.pretrained_checkpoint"] = Path(options.checkpoint).absolute()
    words = bridge_overrides(setup.path, target, setup.budget, has_val=not no_val) + as_overrides(values)
    if options.run_dir:
        run_dir = given_folder(setup, Path(options.run_dir))
    else:
        run_dir = own_folder(setup, [recipe.name, target.encoder, *words])
    words += as_overrides(folder_settings(run_dir))

    step = "vlm_step" if packing else target.family.step  # Qwen3-VL's own step refuses packs.
    is_recipes_own = target.encoder == recipe.encoder and target.rules.bridge_config.startswith("megatron.")
    code = None if is_recipes_own else _recipe_code(setup, recipe, step)
    # Named by its content, since a queued job reads it only when it starts.
    file = code and f"train_vlmprep_{fingerprint({'': code.encode()})[:8]}.py"
    program = [_LAUNCHER, "--recipe", recipe.name, "--mode", recipe.mode, "--step_func", step]
    program += ["--dataset", "energon"] if recipe.encoder == "bridge-hf" else []
    needs_vlmprep = target.rules.bridge_config.startswith("vlmprep.") or processor_fetch(target)
    return {
        **setup.to_json(),
        **verdict_report(judged),
        "recipe": recipe.name,
        "encoder": target.encoder,
        "step_function": step,
        "gpus": placement.gpus,
        "nodes": placement.nodes,
        "run_dir": str(run_dir),
        "install_command": install_command() if needs_vlmprep else None,
        "processor_command": processor_fetch(target) or None,
        "recipe_file": file,
        "recipe_code": code,
        "command": [*placement.starter(), *([file] if file else program), *words],
        "overrides": words,
        "needs_checkpoint": not options.checkpoint and recipe.mode != "pretrain",
        "epochs": options.epochs,
        "per_epoch": train,
        "unit": unit,
        "global_batch_size": global_batch,
        "train_iters": iterations,
        "notes": _notes(setup, recipe, placement) + ([f"Validation is off: {no_val}"] if no_val else []),
    }


def _schedule(recipe: Recipe, iterations: int, global_batch: int, val: int) -> dict[str, object]:
    values: dict[str, object] = {
        "train.train_iters": iterations,
        "train.global_batch_size": global_batch,
        "scheduler.lr_warmup_iters": min(recipe.warmup_iters, iterations // 10),
        "scheduler.lr_decay_iters": iterations,
    }
    if not recipe.save_interval:  # With 0, not even the last iteration is saved.
        values["checkpoint.save_interval"] = _USUAL_INTERVAL
    if val:
        values |= {
            "dataset.do_validation": True,
            "validation.eval_iters": min(
                math.ceil(val / global_batch), recipe.eval_iters or _MOST_EVAL_ITERS
            ),
            "validation.eval_interval": min(recipe.eval_interval or _USUAL_INTERVAL, iterations),
            **OLD_EVAL_SETTINGS,
        }
    return values


def _mended(recipe: Recipe, packs: bool) -> dict[str, object]:
    """The recipe's settings that would spoil this run."""
    # The vision tower's graphs are captured for one picture's worth of patches, and raise on more.
    values: dict[str, object] = {
        f"model.{name}": "none" for name in recipe.cuda_graphs if packs or "vision" in name
    }
    if not packs:
        values |= dict.fromkeys(
            ["train.micro_batch_size", "dataset.micro_batch_size"], recipe.micro_batch_size
        )
    if recipe.context_parallel > 1 and not packs:  # Bridge insists, and not every such recipe sets it.
        values |= {"model.calculate_per_token_loss": True, "ddp.average_in_collective": False}
    if recipe.freezes_language_model:
        values["model.freeze_language_model"] = False
    if "fsdp" in recipe.name:
        values["checkpoint.ckpt_format"] = "fsdp_dtensor"  # The recipe needs it, and does not set it.
    return values


def _require_trainable(setup: Setup) -> None:
    target = setup.target
    if ":" in target.encoder:
        raise UsageError(
            f"vlmprep can't write the recipe for {target.encoder}. Give --encoder the one that it derives "
            "from, and put your own config in the recipe."
        )
    if setup.budget.seq_length is None:
        raise UsageError("Training needs a sequence length. Give --seq-length a number.")
    for selection in setup.selections:
        if selection.config == "crude.yaml" and target.encoder != "vlmprep":
            raise UsageError(
                f"{setup.path} reads {selection.dataset.root} with {selection.config}, which does not suit "
                f"the {target.encoder} encoder. Run 'vlmprep blend' again with --encoder {target.encoder}."
            )


def _require_fit(
    setup: Setup, recipe: Recipe, placement: Placement, global_batch: int, micro_batch: int
) -> None:
    if setup.target.family.runs_hub_code and setup.target.encoder != recipe.encoder:
        raise UsageError(
            f"The model of {recipe.name} is set up for the {recipe.encoder} encoder, and the counts are for "
            f"{setup.target.encoder}. Leave out --encoder, or give another --recipe."
        )
    if packing_buffer(setup.target, setup.budget) and recipe.pipeline_stages > 1:
        raise UsageError(
            f"{recipe.name} uses pipeline parallelism, with which Bridge refuses Energon packing. "
            "Give --packing-buffer-size none, or another --recipe."
        )
    step = micro_batch * placement.data_parallel
    about = f"a multiple of {step}: {placement.data_parallel} ranks x {micro_batch} in a micro-batch"
    require(global_batch % step == 0, "global_batch_size", global_batch, about)
    length, multiple = setup.budget.seq_length or 0, recipe.length_multiple
    require(length % multiple == 0, "seq_length", length, f"a multiple of {multiple} for {recipe.name}")


def _per_epoch(judged: Judged, recipe: Recipe, split: str) -> int:
    """The samples that survive, or the packs that they make."""
    setup = judged.setup
    rows = judged.groups("split").get(split, np.zeros(0, np.int64))
    lengths = delivered_lengths(judged.costs, judged.outcomes, setup.budget, rows)
    packing, seq_length = packing_buffer(setup.target, setup.budget), setup.budget.seq_length
    if not (packing and seq_length and len(lengths)):
        return len(lengths)
    return packs_per_epoch(lengths + -lengths % recipe.length_multiple, packing, seq_length)[0]


def _recipe_code(setup: Setup, recipe: Recipe, step: str) -> str:
    """No override can replace a recipe's encoder, so this does what the launcher would, with another."""
    module, _, encoder = setup.target.rules.bridge_config.rpartition(".")
    return _RECIPE_CODE.format(
        step=f"{_STEP_PACKAGES.get(step, 'training')}.{step}",
        recipe=recipe.name,
        loop="pretrain" if recipe.mode == "pretrain" else "finetune",
        module=module,
        encoder=encoder,
        model=recipe.model,
    )


def _notes(setup: Setup, recipe: Recipe, placement: Placement) -> list[str]:
    target, notes = setup.target, []
    if not recipe.is_for(target.spec.model):
        notes.append(f"This recipe trains {recipe.model}. For another size, give --recipe.")
    if placement.gpus < recipe.gpus:
        notes.append(f"The recipe is sized for {recipe.gpus} GPUs. On fewer, each needs more memory.")
    if "fsdp" in recipe.name:
        notes.append("Megatron-FSDP loads only checkpoints that have been converted to fsdp_dtensor.")
    if target.encoder not in (recipe.encoder, "vlmprep"):
        notes.append(
            f"The recipe's own encoder is {recipe.encoder}. To use that, without a file of your own, add "
            "--encoder recipe here and to 'validate'."
        )
    if is_remote(setup.path):
        notes.append("Every node needs boto3, and the same MSC_CONFIG or AWS settings as this machine.")
    if processor_fetch(target):
        notes.append(
            "transformers can't read the processor from a bucket. Run copy-processor where training starts, "
            "on a shared disk or on every node."
        )
    if target.family.runs_hub_code:
        notes.append(f"The recipe runs the code of the processor in {target.spec.model}.")
    if setup.budget.packing_buffer_size and not packing_buffer(target, setup.budget):
        notes.append(f"Packing is off: {target.encoder} can't pack. For packs, add --encoder vlmprep.")
    return notes
