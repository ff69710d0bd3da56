"""`vlmprep train-command`: the launch that a dataset's counts hold for."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from vlmprep.commands.train_command.refusals import crash_in_model, loader_failure, unfit_for_automodel
from vlmprep.commands.train_command.run_folder import given_folder, own_folder
from vlmprep.commands.train_command.schedule import PROMISED_SHARE, schedule_for
from vlmprep.core.errors import UsageError, VlmprepError
from vlmprep.dataset.blending import blended_sizes
from vlmprep.dataset.epoch import Epoch, batching_of
from vlmprep.dataset.judged import Judged
from vlmprep.dataset.setup import Setup, open_setup
from vlmprep.dataset.tables import load_table
from vlmprep.dataset.verdicts import verdict_report
from vlmprep.models.launch.automodel import AutomodelLaunch
from vlmprep.models.launch.bridge import BridgeLaunch
from vlmprep.models.launch.overrides import (
    packing_buffer,
)
from vlmprep.models.launch.packing import why_not_packed
from vlmprep.options.commands import TrainCommand
from vlmprep.storage.paths import path_of

_NO_VAL = "val has no sample. For some, raise --validation-fraction when converting."

_UNSEEN = (
    "Some samples are never shown, since each loader worker keeps to its own share, and a blend to its "
    "weights. Raise --epochs, or make one evenly shuffled dataset with 'vlmprep curate'."
)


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
    if options.pack:
        raise UsageError(f"The launch can't pack: {why_not_packed(setup.target, setup.budget, None)}")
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
        "seen_share": min(options.epochs, 1),
        "packing": None,
        "notes": launch.notes() + ([] if "val" in rows else [f"Validation is off: {_NO_VAL}"]),
    }


def _on_bridge(setup: Setup, options: TrainCommand, checkpoint: Path | None) -> dict[str, Any]:
    chooses_buffer = options.pack and not setup.budget.packing_buffer_size
    launch = BridgeLaunch.of(
        setup.path,
        setup.target,
        setup.budget,
        options.gpus,
        options.nodes,
        options.global_batch_size,
        options.pack,
    )
    _require_readable(setup)
    if chooses_buffer:  # Packing changes what Bridge's encoder delivers, whatever the buffer's size.
        setup = replace(setup, budget=replace(setup.budget, packing_buffer_size=1))
    judged, recipe = Judged(setup, load_table(setup, options.num_workers)), launch.recipe
    batching = batching_of(judged, recipe, packing_buffer(setup.target, setup.budget))
    epoch = Epoch.of(judged, "train", launch.loader_workers, batching)
    if chooses_buffer:
        epoch = epoch.packed(judged, recipe)
        launch = replace(launch, budget=replace(setup.budget, packing_buffer_size=epoch.batching.buffer))
    if launch.packs and epoch.units and not options.global_batch_size:
        launch = launch.for_packs_of(epoch.samples / epoch.units)
    train, val = epoch.units, Epoch.of(judged, "val", launch.loader_workers, epoch.batching).units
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

    schedule = schedule_for(epoch, launch, options.epochs, [each.dataset.root for each in setup.selections])
    overrides = launch.overrides(
        schedule.iterations, 0 if no_val else val, schedule.shuffle_buffer, checkpoint
    )
    notes = launch.notes() + ([f"Validation is off: {no_val}"] if no_val else [])
    if options.epochs >= 1 and schedule.seen_share < PROMISED_SHARE:
        notes.append(_UNSEEN)
    run_dir = _run_folder(setup, options, [recipe.name, setup.target.encoder, *overrides])
    return {
        **verdict_report(judged),
        **launch.to_json(overrides, run_dir),
        "needs_checkpoint": not checkpoint and recipe.mode != "pretrain",
        "per_epoch": train,
        "unit": unit,
        "train_iters": schedule.iterations,
        "seen_share": schedule.seen_share,
        "packing": _packing(judged, launch, epoch),
        "budget": asdict(launch.budget),
        "notes": notes,
    }


def _packing(judged: Judged, launch: BridgeLaunch, epoch: Epoch) -> dict[str, Any] | None:
    """What packing does, or would do. None where the launch can't pack."""
    if why_not_packed(launch.target, launch.budget, launch.recipe):
        return None
    packed = epoch if launch.packs else epoch.packed(judged, launch.recipe)
    padded = replace(epoch, batching=batching_of(judged, launch.recipe, None)).tokens_computed
    return {
        "is_on": launch.packs,
        "buffer_size": packed.batching.buffer,
        "fill": packed.fill,
        "samples_per_pack": packed.samples / packed.units,
        "recipes_global_batch_size": launch.recipe.global_batch_size,
        "tokens_saved": padded - packed.tokens_computed,
        "share_saved": 1 - packed.tokens_computed / padded,
    }


def _require_readable(setup: Setup) -> None:
    target = setup.target
    for selection in setup.selections:
        if selection.config == "crude.yaml" and target.encoder != "vlmprep":
            raise UsageError(
                f"{setup.path} reads {selection.dataset.root} with {selection.config}, which does not suit "
                f"the {target.encoder} encoder. Run 'vlmprep blend' again with --encoder {target.encoder}."
            )
