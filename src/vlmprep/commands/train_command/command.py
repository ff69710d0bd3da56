"""`vlmprep train-command`: the Megatron-Bridge launch that a dataset's counts hold for."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from vlmprep.commands.train_command.refusals import crash_in_model, loader_failure
from vlmprep.commands.train_command.run_folder import given_folder, own_folder
from vlmprep.core.errors import UsageError, VlmprepError
from vlmprep.dataset.delivery import delivered_lengths, packs_per_epoch
from vlmprep.dataset.judged import Judged
from vlmprep.dataset.setup import Setup, open_setup
from vlmprep.dataset.tables import load_table
from vlmprep.dataset.verdicts import verdict_report
from vlmprep.models.launch.bridge import BridgeLaunch
from vlmprep.models.launch.overrides import (
    packing_buffer,
)
from vlmprep.models.recipes import Recipe
from vlmprep.options.commands import TrainCommand
from vlmprep.storage.paths import path_of


def train_command(options: TrainCommand) -> dict[str, Any]:
    setup = open_setup(path_of(options.dataset), options.overrides)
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
        no_val: str | None = "val has no sample. For some, raise --validation-fraction when converting."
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
    checkpoint = Path(options.checkpoint).absolute() if options.checkpoint else None
    overrides = launch.overrides(iterations, 0 if no_val else val, checkpoint)
    if options.run_dir:
        run_dir = given_folder(setup, Path(options.run_dir))
    else:
        run_dir = own_folder(setup, [recipe.name, setup.target.encoder, *overrides])
    return {
        **setup.to_json(),
        **verdict_report(judged),
        **launch.to_json(overrides, run_dir),
        "needs_checkpoint": not checkpoint and recipe.mode != "pretrain",
        "epochs": options.epochs,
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
