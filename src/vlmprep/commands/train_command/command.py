"""`vlmprep train-command`: the launch that a dataset's counts hold for."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from vlmprep.commands.train_command.refusals import crash_in_model, loader_failure, unfit_for_automodel
from vlmprep.commands.train_command.run_folder import given_folder, own_folder
from vlmprep.core.errors import UsageError, VlmprepError
from vlmprep.dataset.blending import blended_sizes
from vlmprep.dataset.delivery import delivered_lengths, packs_per_epoch
from vlmprep.dataset.judged import Judged
from vlmprep.dataset.setup import Setup, open_setup
from vlmprep.dataset.tables import load_table
from vlmprep.dataset.verdicts import verdict_report
from vlmprep.models.launch.automodel import AutomodelLaunch
from vlmprep.models.launch.bridge import BridgeLaunch
from vlmprep.models.launch.overrides import (
    packing_buffer,
)
from vlmprep.models.recipes import Recipe
from vlmprep.options.commands import TrainCommand
from vlmprep.storage.paths import path_of

_NO_VAL = "val has no sample. For some, raise --validation-fraction when converting."


def train_command(options: TrainCommand) -> dict[str, Any]:
    setup = open_setup(path_of(options.dataset), options.overrides)
    family, trainer = setup.target.family, options.trainer or setup.target.family.trainers[0]
    if trainer not in family.trainers:
        raise UsageError(
            f"vlmprep can't launch {family.name} on {trainer}. Give --trainer {family.trainers[0]}."
        )
    checkpoint = Path(options.checkpoint).absolute() if options.checkpoint else None
    launch = (_on_bridge if trainer == "bridge" else _on_automodel)(setup, options, checkpoint)
    return setup.to_json() | launch | {"epochs": options.epochs}


def _run_folder(setup: Setup, options: TrainCommand, settings: list[str]) -> Path:
    return given_folder(setup, Path(options.run_dir)) if options.run_dir else own_folder(setup, settings)


def _on_automodel(setup: Setup, options: TrainCommand, checkpoint: Path | None) -> dict[str, Any]:
    launch = AutomodelLaunch.of(
        setup.path, setup.target, setup.budget, options.gpus, options.nodes, options.global_batch_size
    )
    judged = Judged(setup, load_table(setup, options.num_workers))
    rows = judged.groups("split")
    if "train" not in rows:
        raise VlmprepError(f"{setup.path} has no sample to train on. See its .nv-meta/split.yaml.")
    if refusal := unfit_for_automodel(judged, "train") or unfit_for_automodel(judged, "val"):
        raise VlmprepError(refusal)
    sizes = np.bincount(judged.table["part"].to_numpy()[rows["train"]], minlength=len(setup.selections))
    shares = [each.shares.get("train", 0) if each.shares else None for each in setup.selections]
    train = sum(blended_sizes(sizes.tolist(), shares))
    iterations = math.ceil(options.epochs * math.ceil(train / launch.global_batch) - 1e-9)
    config = launch.config(options.epochs, iterations, "val" in rows, checkpoint)
    return {
        **verdict_report(judged),
        **launch.to_json(config, _run_folder(setup, options, [ascii(config)])),
        "needs_checkpoint": False,
        "per_epoch": train,
        "unit": "samples",
        "train_iters": iterations,
        "notes": launch.notes() + ([] if "val" in rows else [f"Validation is off: {_NO_VAL}"]),
    }


def _on_bridge(setup: Setup, options: TrainCommand, checkpoint: Path | None) -> dict[str, Any]:
    launch = BridgeLaunch.of(
        setup.path, setup.target, setup.budget, options.gpus, options.nodes, options.global_batch_size
    )
    _require_readable(setup)
    judged, recipe = Judged(setup, load_table(setup, options.num_workers)), launch.recipe
    train, val = (_per_epoch(judged, recipe, split) for split in ("train", "val"))
    loaders, unit = launch.loader_workers, "packs" if launch.packs else "samples"
    if train < loaders:
        raise VlmprepError(
            f"{setup.path} delivers {train:,} {unit} to train on, and each of the {loaders} loader workers "
            f"of {recipe.name} needs one. See 'vlmprep stats', or choose a smaller recipe."
        )
    if not val:
        no_val: str | None = _NO_VAL
    elif val < loaders:
        no_val = f"val delivers {val} {unit}, and {loaders} loader workers each need one."
    else:
        no_val = loader_failure(judged, "val", loaders, launch.micro_batch)
    if refusal := (
        crash_in_model(judged, "train")
        or (None if no_val else crash_in_model(judged, "val"))
        or loader_failure(judged, "train", loaders, launch.micro_batch)
    ):
        raise VlmprepError(refusal)

    iterations = math.ceil(options.epochs * train / launch.global_batch - 1e-9)
    overrides = launch.overrides(iterations, 0 if no_val else val, checkpoint)
    run_dir = _run_folder(setup, options, [recipe.name, setup.target.encoder, *overrides])
    return {
        **verdict_report(judged),
        **launch.to_json(overrides, run_dir),
        "needs_checkpoint": not checkpoint and recipe.mode != "pretrain",
        "per_epoch": train,
        "unit": unit,
        "train_iters": iterations,
        "notes": launch.notes() + ([f"Validation is off: {no_val}"] if no_val else []),
    }


def _require_readable(setup: Setup) -> None:
    target = setup.target
    for selection in setup.selections:
        if selection.config == "crude.yaml" and target.encoder != "vlmprep":
            raise UsageError(
                f"{setup.path} reads {selection.dataset.root} with {selection.config}, which does not suit "
                f"the {target.encoder} encoder. Run 'vlmprep blend' again with --encoder {target.encoder}."
            )


def _per_epoch(judged: Judged, recipe: Recipe, split: str) -> int:
    """The samples that survive, or the packs that they make."""
    setup = judged.setup
    rows = judged.groups("split").get(split, np.zeros(0, np.int64))
    lengths = delivered_lengths(judged.costs, judged.outcomes, setup.budget, rows)
    packing, seq_length = packing_buffer(setup.target, setup.budget), setup.budget.seq_length
    if not (packing and seq_length and len(lengths)):
        return len(lengths)
    return packs_per_epoch(lengths + -lengths % recipe.length_multiple, packing, seq_length)[0]
