"""The whole launch of a Megatron-Bridge recipe, for a target and a budget."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from vlmprep.core.errors import UsageError
from vlmprep.models.launch.installing import install_command
from vlmprep.models.launch.overrides import (
    OLD_EVAL_SETTINGS,
    as_overrides,
    bridge_overrides,
    packing_buffer,
    processor_fetch,
)
from vlmprep.models.launch.packing import why_not_packed
from vlmprep.models.launch.placement import Placement
from vlmprep.models.processor_files import fingerprint
from vlmprep.models.recipes import Recipe, usual_recipe
from vlmprep.models.target import Target
from vlmprep.options.budget import Budget
from vlmprep.options.declaring import require
from vlmprep.storage.paths import is_remote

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


@dataclass(frozen=True)
class BridgeLaunch:
    dataset: Path
    target: Target
    budget: Budget
    recipe: Recipe
    placement: Placement
    packs: bool
    micro_batch: int
    global_batch: int

    @classmethod
    def of(
        cls,
        dataset: Path,
        target: Target,
        budget: Budget,
        gpus: int | None,
        nodes: int | None,
        global_batch: int | None,
        must_pack: bool,
    ) -> Self:
        packs = must_pack or bool(packing_buffer(target, budget))
        recipe = _suitable_recipe(target, budget, packs)
        placement, micro_batch = Placement.of(recipe, gpus, nodes), 1 if packs else recipe.micro_batch_size
        least = micro_batch * placement.data_parallel
        global_batch = global_batch or least * max(round(recipe.global_batch_size / least), 1)
        about = f"a multiple of {least}: {placement.data_parallel} ranks x {micro_batch} in a micro-batch"
        require(global_batch % least == 0, "global_batch_size", global_batch, about)
        return cls(dataset, target, budget, recipe, placement, packs, micro_batch, global_batch)

    @property
    def loader_workers(self) -> int:
        """Of all ranks."""
        return self.placement.data_parallel * max(self.recipe.loader_workers, 1)

    def for_packs_of(self, samples: float) -> Self:
        """With about as many samples in an optimiser step as the recipe's learning rate was chosen for."""
        ranks = self.placement.data_parallel
        return replace(
            self, global_batch=ranks * max(round(self.recipe.global_batch_size / samples / ranks), 1)
        )

    def overrides(self, iterations: int, val: int, shuffle_buffer: int, checkpoint: Path | None) -> list[str]:
        """`val` counts the samples, or packs, to evaluate on."""
        values = _schedule(self.recipe, iterations, self.global_batch, val) | _mended(self.recipe, self.packs)
        if shuffle_buffer < self.recipe.shuffle_buffer:  # Slices of one sample shuffle each pass as a whole.
            values |= {"dataset.shuffle_buffer_size": shuffle_buffer, "dataset.max_samples_per_sequence": 1}
        if checkpoint:
            values["checkpoint.pretrained_checkpoint"] = checkpoint
        return bridge_overrides(self.dataset, self.target, self.budget, has_val=val > 0) + as_overrides(
            values
        )

    def to_json(self, overrides: list[str], run_dir: Path) -> dict[str, Any]:
        target, recipe = self.target, self.recipe
        folders = dict.fromkeys(["checkpoint.save", "checkpoint.load"], run_dir / "checkpoints")
        overrides = overrides + as_overrides({**folders, "logger.tensorboard_dir": run_dir / "tb_logs"})
        step = "vlm_step" if self.packs else target.family.step  # Qwen3-VL's own step refuses packs.
        is_ours = target.rules.bridge_config.startswith("vlmprep.")
        code = self._recipe_code(step) if is_ours or target.encoder != recipe.encoder else None
        # Named by its content, since a queued job reads it only when it starts.
        file = code and f"train_vlmprep_{fingerprint({'': code.encode()})[:8]}.py"
        program = [_LAUNCHER, "--recipe", recipe.name, "--mode", recipe.mode, "--step_func", step]
        program += ["--dataset", "energon"] if recipe.encoder == "bridge-hf" else []
        return {
            "trainer": "bridge",
            "recipe": recipe.name,
            "encoder": target.encoder,
            "step_function": step,
            "gpus": self.placement.gpus,
            "nodes": self.placement.nodes,
            "global_batch_size": self.global_batch,
            "run_dir": str(run_dir),
            "install_command": install_command() if is_ours or processor_fetch(target) else None,
            "processor_command": processor_fetch(target) or None,
            "recipe_file": file,
            "recipe_code": code,
            "command": [*self.placement.starter(), *([file] if file else program), *overrides],
            "overrides": overrides,
        }

    def _recipe_code(self, step: str) -> str:
        """No override can replace a recipe's encoder, so this does what the launcher would, with another."""
        recipe = self.recipe
        module, _, encoder = self.target.rules.bridge_config.rpartition(".")
        return _RECIPE_CODE.format(
            step=f"{_STEP_PACKAGES.get(step, 'training')}.{step}",
            recipe=recipe.name,
            loop="pretrain" if recipe.mode == "pretrain" else "finetune",
            module=module,
            encoder=encoder,
            model=recipe.model,
        )

    def notes(self) -> list[str]:
        target, recipe, notes = self.target, self.recipe, []
        if not recipe.is_for(target.spec.model):
            notes.append(f"This recipe trains {recipe.model}. For another size, give --recipe.")
        if self.placement.gpus < recipe.gpus:
            notes.append(f"The recipe is sized for {recipe.gpus} GPUs. On fewer, each needs more memory.")
        if "fsdp" in recipe.name:
            notes.append("Megatron-FSDP loads only checkpoints that have been converted to fsdp_dtensor.")
        if target.encoder not in (recipe.encoder, "vlmprep"):
            notes.append(
                f"The recipe's own encoder is {recipe.encoder}. To use that, without a file of your own, add "
                "--encoder recipe here and to 'validate'."
            )
        if is_remote(self.dataset):
            notes.append("Every node needs boto3, and the same MSC_CONFIG or AWS settings as this machine.")
        if processor_fetch(target):
            notes.append(
                "transformers can't read the processor from a bucket. Run copy-processor where training "
                "starts, on a shared disk or on every node."
            )
        if target.family.runs_hub_code:
            notes.append(f"The recipe runs the code of the processor in {target.spec.model}.")
        if self.budget.packing_buffer_size and not self.packs:
            notes.append(f"Packing is off: {target.encoder} can't pack here. Only vlmprep's can, for Qwen.")
        return notes


def _suitable_recipe(target: Target, budget: Budget, packs: bool) -> Recipe:
    recipe = target.recipe or usual_recipe(target.family, target.spec.model, target.encoder, packs)
    if recipe is None:
        raise UsageError(
            f"vlmprep knows no Megatron-Bridge recipe for {target.spec.model} ({target.family.name}). "
            "'vlmprep recipes' lists those that it knows. For NeMo Automodel, add --trainer automodel."
        )
    if ":" in target.encoder:
        raise UsageError(
            f"vlmprep can't write the recipe for {target.encoder}. Give --encoder the one that it derives "
            "from, and put your own config in the recipe."
        )
    if budget.seq_length is None:
        raise UsageError("Training needs a sequence length. Give --seq-length a number.")
    if target.family.runs_hub_code and target.encoder != recipe.encoder:
        raise UsageError(
            f"The model of {recipe.name} is set up for the {recipe.encoder} encoder, and the counts are for "
            f"{target.encoder}. Leave out --encoder, or give another --recipe."
        )
    if packs and (cause := why_not_packed(target, budget, recipe)):
        raise UsageError(f"The launch can't pack: {cause}")
    length, multiple = budget.seq_length, recipe.length_multiple
    require(length % multiple == 0, "seq_length", length, f"a multiple of {multiple} for {recipe.name}")
    return recipe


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
