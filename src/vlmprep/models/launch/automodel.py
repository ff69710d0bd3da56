"""The whole launch of NeMo Automodel's recipe for vision-language models."""

import math
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from vlmprep.core.errors import UsageError
from vlmprep.models.families.kimi_k25 import KimiK25
from vlmprep.models.launch.installing import install_command
from vlmprep.models.launch.overrides import processor_fetch
from vlmprep.models.processor_files import fingerprint
from vlmprep.models.target import Target
from vlmprep.options.budget import Budget
from vlmprep.options.declaring import require
from vlmprep.storage.paths import path_of

_RECIPE = "FinetuneRecipeForVLM"
_GPUS_PER_NODE, _GLOBAL_BATCH, _INTERVAL = 8, 32, 500
_COLLATES_LIMITS = ("seq_length", "min_pixels", "max_pixels", "max_num_frames")


@dataclass(frozen=True)
class AutomodelLaunch:
    dataset: Path
    target: Target
    budget: Budget
    gpus: int
    nodes: int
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
    ) -> Self:
        if target.encoder != "vlmprep" or target.recipe:
            raise UsageError(
                "Automodel is launched with vlmprep's collate, and with none of Bridge's recipes. "
                "Give --encoder vlmprep, for a dataset that was converted without --recipe."
            )
        if budget.seq_length is None:
            raise UsageError("Training needs a sequence length. Give --seq-length a number.")
        gpus = gpus or (nodes or 1) * _GPUS_PER_NODE
        nodes = nodes or math.ceil(gpus / _GPUS_PER_NODE)
        require(gpus % nodes == 0, "gpus", gpus, f"a multiple of --nodes, which is {nodes}")
        global_batch = global_batch or gpus * max(round(_GLOBAL_BATCH / gpus), 1)
        require(global_batch % gpus == 0, "global_batch_size", global_batch, f"a multiple of {gpus} ranks")
        return cls(dataset, target, budget, gpus, nodes, global_batch)

    def config(
        self, epochs: float, iterations: int, has_val: bool, checkpoint: Path | None
    ) -> dict[str, Any]:
        target, fetch = self.target, processor_fetch(self.target)
        weights = str(checkpoint or target.spec.model)
        if not checkpoint and (folder := path_of(weights)).is_dir() and not any(folder.glob("*.safetensors")):
            raise UsageError(
                f"{weights} has a processor, and no weights. Give their folder with --checkpoint."
            )
        if isinstance(target.family, KimiK25) and not (
            target.files and "tokenizer.json" in target.files.contents()
        ):
            raise UsageError(
                f"{target.spec.model} has no tokenizer.json, and the one that transformers would make splits "
                "text otherwise than the model does. Give --model a converted one: "
                "see docs/reference/encoders.md."
            )
        processor = fetch[-1] if fetch else str(target.spec.folder or target.spec.model)
        limits = {
            name: getattr(self.budget, name) for name in _COLLATES_LIMITS if name in target.rules.limits
        }
        dataset = {
            "_target_": "vlmprep.training.ShardDataset",
            "path_or_dataset": str(self.dataset),
            "processor": processor,
        }
        loader = {"num_workers": 4, "collate_fn": {"_target_": "vlmprep.training.vlm_collate", **limits}}
        interval = min(_INTERVAL, iterations)
        validation = {"validation_dataset": dataset | {"split": "val"}, "validation_dataloader": loader}
        return {
            "recipe": _RECIPE,
            "model": {
                "_target_": "nemo_automodel.NeMoAutoModelForImageTextToText.from_pretrained",
                "pretrained_model_name_or_path": weights,
                "torch_dtype": "bfloat16",
            },
            "processor": {
                "_target_": "transformers.AutoProcessor.from_pretrained",
                "pretrained_model_name_or_path": processor,
            },
            # Unless it is frozen, a rank without pictures would leave the others waiting for its gradients.
            "freeze_config": {"freeze_vision_tower": True, "freeze_language_model": False},
            "distributed": {"strategy": "fsdp2", "activation_checkpointing": True},
            "dist_env": {"backend": "nccl", "timeout_minutes": 30},
            "step_scheduler": {
                "global_batch_size": self.global_batch,
                "local_batch_size": 1,
                "num_epochs": math.ceil(epochs),
                "max_steps": iterations,
                "ckpt_every_steps": interval,
                "val_every_steps": interval if has_val else None,
            },
            "loss_fn": {"_target_": "nemo_automodel.components.loss.masked_ce.MaskedCrossEntropy"},
            "optimizer": {"_target_": "torch.optim.AdamW", "lr": 1e-5, "weight_decay": 0.01},
            "lr_scheduler": {"lr_decay_style": "cosine", "lr_warmup_steps": iterations // 10},
            "dataset": dataset | {"split": "train"},
            "dataloader": loader,
        } | (validation if has_val else {})

    def to_json(self, config: dict[str, Any], run_dir: Path) -> dict[str, Any]:
        config = config | {"checkpoint": {"enabled": True, "checkpoint_dir": str(run_dir / "checkpoints")}}
        code = yaml.dump(config, Dumper=_WithoutAliases, sort_keys=False, width=2**20)
        if "$" in code:
            raise UsageError("Automodel reads a $ in a path as a variable. Use folders without one.")
        # Named by its content, since a queued job reads it only when it starts.
        file = f"train_vlmprep_{fingerprint({'': code.encode()})[:8]}.yaml"
        return {
            "trainer": "automodel",
            "recipe": _RECIPE,
            "encoder": self.target.encoder,
            "step_function": _RECIPE,
            "gpus": self.gpus,
            "nodes": self.nodes,
            "global_batch_size": self.global_batch,
            "run_dir": str(run_dir),
            "install_command": install_command(),
            "processor_command": processor_fetch(self.target) or None,
            "recipe_file": file,
            "recipe_code": code,
            "command": self._command(file),
            "overrides": [],
        }

    def _command(self, file: str) -> list[str]:
        each = self.gpus // self.nodes
        program = [f"--nproc_per_node={each}", "-m", "nemo_automodel.recipes.vlm.finetune", "--config", file]
        if self.nodes == 1:
            return ["torchrun", "--standalone", *program]
        first_node = '"$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)"'
        meeting = f"--nnodes={self.nodes} --rdzv_backend=c10d --rdzv_endpoint={first_node}"
        placed = ["srun", f"--nodes={self.nodes}", "--ntasks-per-node=1", f"--gpus-per-node={each}"]
        return [*placed, "sh", "-c", f"exec torchrun {meeting} {shlex.join(program)}"]

    def notes(self) -> list[str]:
        notes = [
            "It trains the whole language model, sharded over the GPUs. A larger model needs more --gpus."
        ]
        return notes + ["Packing is off: Automodel's packer would not use our collate."] * bool(
            self.budget.packing_buffer_size
        )


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True
