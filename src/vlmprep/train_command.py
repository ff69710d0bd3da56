"""`vlmprep train-command`: the Megatron-Bridge launch that a dataset's counts hold for."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from vlmprep.dataset.delivery import delivered_lengths, packs_per_epoch
from vlmprep.dataset.judged import Judged
from vlmprep.dataset.overrides import as_overrides, bridge_overrides, packing_buffer, processor_fetch
from vlmprep.dataset.setup import Setup, open_setup
from vlmprep.dataset.tables import load_table
from vlmprep.dataset.verdicts import count_verdicts
from vlmprep.errors import UsageError, VlmprepError
from vlmprep.options.commands import TrainCommand
from vlmprep.options.declaring import require
from vlmprep.storage.paths import is_remote, path_of
from vlmprep.tokens.recipes import Recipe, all_recipes

_LAUNCHER = "scripts/training/run_recipe.py"
_OWN_LAUNCHER = "train_vlmprep.py"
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
    epochs, checkpoint = options.epochs, options.checkpoint
    setup = open_setup(path_of(options.dataset), options.overrides)
    target, notes = setup.target, list[str]()
    _require_trainable(setup)
    recipe = setup.recipe or _suitable_recipe(setup)
    packing = packing_buffer(target, setup.budget)
    micro_batch = 1 if packing else recipe.micro_batch_size
    global_batch = options.global_batch_size or recipe.global_batch_size
    _require_fit(setup, recipe, global_batch, micro_batch)

    judged = Judged(setup, load_table(setup, options.num_workers))
    train, val = (_per_epoch(judged, recipe, split) for split in ("train", "val"))
    loaders, unit = recipe.data_parallel * recipe.loader_workers, "packs" if packing else "samples"
    if train < loaders:
        raise VlmprepError(
            f"{setup.path} delivers {train:,} {unit} to train on, and each of the {loaders} loader workers "
            f"of {recipe.name} needs one. See 'vlmprep stats', or choose a smaller recipe."
        )
    if not val:
        notes.append(
            "Validation is off: val has no sample. For some, raise --validation-fraction when converting."
        )
    elif val < loaders:
        notes.append(
            f"Validation is off: val delivers {val} {unit}, and {loaders} loader workers each need one."
        )
    iterations = math.ceil(epochs * train / global_batch - 1e-9)
    values: dict[str, object] = {
        "train.train_iters": iterations,
        "train.global_batch_size": global_batch,
        "scheduler.lr_warmup_iters": min(recipe.warmup_iters, iterations // 10),
        "scheduler.lr_decay_iters": iterations,
    }
    if packing:
        values |= {f"model.{name}": "none" for name in recipe.cuda_graphs}
    else:
        values |= {"train.micro_batch_size": micro_batch, "dataset.micro_batch_size": micro_batch}
    if recipe.context_parallel > 1 and not packing:  # Bridge insists, and not every such recipe sets it.
        values |= {"model.calculate_per_token_loss": True, "ddp.average_in_collective": False}
    if checkpoint:
        values["checkpoint.pretrained_checkpoint"] = Path(checkpoint).absolute()
    if "fsdp" in recipe.name:
        values["checkpoint.ckpt_format"] = "fsdp_dtensor"  # The recipe needs it, and does not set it.
        notes.append("Megatron-FSDP loads only checkpoints that have been converted to fsdp_dtensor.")
    words = bridge_overrides(setup.path, target, setup.budget, has_val=val >= loaders) + as_overrides(values)

    step = "vlm_step" if packing else target.family.step  # Qwen3-VL's own step refuses packs.
    is_recipes_own = target.encoder == recipe.encoder and target.rules.bridge_config.startswith("megatron.")
    code = None if is_recipes_own else _recipe_code(setup, recipe, step)
    program = [_LAUNCHER, "--recipe", recipe.name, "--mode", recipe.mode, "--step_func", step]
    program += ["--dataset", "energon"] if recipe.encoder == "bridge-hf" else []
    return {
        **setup.to_json(),
        **count_verdicts(judged.outcomes, target.rules),
        "recipe": recipe.name,
        "encoder": target.encoder,
        "step_function": step,
        "gpus": recipe.gpus,
        "processor_command": processor_fetch(target) or None,
        "recipe_file": _OWN_LAUNCHER if code else None,
        "recipe_code": code,
        "command": [*_on_gpus(recipe), *([_OWN_LAUNCHER] if code else program), *words],
        "overrides": words,
        "needs_checkpoint": not checkpoint and recipe.mode != "pretrain",
        "epochs": epochs,
        "per_epoch": train,
        "unit": unit,
        "global_batch_size": global_batch,
        "train_iters": iterations,
        "notes": _notes(setup, recipe) + notes,
    }


def _require_trainable(setup: Setup) -> None:
    target = setup.target
    if not any(recipe.trains(target.family) for recipe in all_recipes()):
        raise UsageError(
            f"vlmprep knows no Megatron-Bridge recipe for {target.spec.model} ({target.family.name}). "
            "docs/models.md lists the models that have one. For Kimi-K2.5, see docs/training.md."
        )
    if ":" in target.encoder:
        raise UsageError(
            f"vlmprep can't write the recipe for {target.encoder}. Give --encoder the one that it derives "
            "from, and put your own config in the recipe."
        )
    if setup.budget.seq_length is None:
        raise UsageError("Training needs a sequence length. Give --seq-length a number.")
    crude = target.encoder == "vlmprep"
    for selection in setup.selections if setup.path.is_file() else []:
        if (selection.config == "crude.yaml") != crude:
            raise UsageError(
                f"{setup.path} reads {selection.dataset.root} with {selection.config}, which does not suit "
                f"the {target.encoder} encoder. Run 'vlmprep blend' again with --encoder {target.encoder}."
            )


def _is_for(recipe: Recipe, model: str) -> bool:
    """A folder is mostly named after its model."""
    return recipe.model.partition("/")[2].lower() in model.lower()


def _suitable_recipe(setup: Setup) -> Recipe:
    """For the model if there is one, else for its family's usual one; then the plainest and smallest."""
    target = setup.target
    packs = bool(packing_buffer(target, setup.budget))

    def drawbacks(recipe: Recipe) -> tuple[object, ...]:
        return (
            not _is_for(recipe, target.spec.model),
            recipe.model != target.family.usual_model,
            packs and recipe.pipeline_stages > 1,
            recipe.mode == "pretrain",
            recipe.encoder != target.encoder,
            recipe.gpus,
            recipe.mode != "lora",
            len(recipe.name),
        )

    return min((recipe for recipe in all_recipes() if recipe.trains(target.family)), key=drawbacks)


def _require_fit(setup: Setup, recipe: Recipe, global_batch: int, micro_batch: int) -> None:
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
    step = micro_batch * recipe.data_parallel
    about = (
        f"a multiple of {step}: {recipe.data_parallel} data-parallel ranks x {micro_batch} in a micro-batch"
    )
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


def _on_gpus(recipe: Recipe) -> list[str]:
    if recipe.gpus <= recipe.gpus_per_node:
        return ["torchrun", "--standalone", f"--nproc_per_node={recipe.gpus}"]
    # Bridge takes each rank's place from Slurm.
    nodes, each = recipe.gpus // recipe.gpus_per_node, recipe.gpus_per_node
    return ["srun", f"--nodes={nodes}", f"--ntasks-per-node={each}", f"--gpus-per-node={each}", "python"]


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


def _notes(setup: Setup, recipe: Recipe) -> list[str]:
    target, notes = setup.target, []
    if not _is_for(recipe, target.spec.model):
        notes.append(f"This recipe trains {recipe.model}. For another size, give --recipe.")
    if target.rules.bridge_config.startswith("vlmprep."):
        notes.append("The trainer's environment needs vlmprep: 'pip install --no-deps' is enough.")
    elif target.encoder != recipe.encoder:
        notes.append(
            f"The recipe's own encoder is {recipe.encoder}. To use that, without a file of your own, add "
            f"--encoder {recipe.encoder} here and to 'validate'."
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
        notes.append(f"Packing is off: {target.encoder} can't pack. For packs, add --encoder bridge-qwen.")
    return notes
