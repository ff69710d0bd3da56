"""The target and budget that a dataset is judged by: what it remembers, unless a flag says otherwise."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from vlmprep.budget import Budget
from vlmprep.errors import UsageError
from vlmprep.options.declaring import flag
from vlmprep.options.groups import DEFAULT_MODEL
from vlmprep.shards.dataset import METADATASET_FILE, BrokenMetadata, Dataset, Selection, open_datasets
from vlmprep.tokens.processor_files import ProcessorFiles, fingerprint
from vlmprep.tokens.recipes import Recipe, find_recipe, require_trains
from vlmprep.tokens.target import Target, TargetSpec, find_target

SETTLED_PREFIX = "# vlmprep: "
"""Starts the comment in which a blend remembers its flags. Energon allows no keys of ours."""
_BUDGET_FIELDS = [field.name for field in fields(Budget)]


@dataclass(frozen=True)
class Setup:
    path: Path
    selections: list[Selection]
    target: Target
    budget: Budget
    recipe: Recipe | None = None
    """The one that was asked for, or that the datasets remember."""

    def to_json(self) -> dict[str, Any]:
        exclude_entries = 0
        for selection in self.selections:
            with suppress(BrokenMetadata):  # A finding of `validate`, whose report must still be made.
                exclude_entries += len(selection.dataset.excludes)
        return {
            "dataset": str(self.path),
            "target": self.target.to_json(),
            "recipes": self.target.recipes(),
            "budget": asdict(self.budget),
            "estimated": self.target.estimated,
            "exclude_entries": exclude_entries,
        }


def dataset_path(path: Path) -> Path:
    """A folder with a metadataset in it stands for that file, as it does in Energon."""
    return path / METADATASET_FILE if (path / METADATASET_FILE).is_file() else path


def settled_flags(path: Path) -> dict[str, Any]:
    """Those that a blend remembers."""
    if not (path := dataset_path(path)).is_file():
        return {}
    data = path.read_bytes()
    lines = data.decode(json.detect_encoding(data), "replace").splitlines()
    comments = (line for line in lines if line.startswith(SETTLED_PREFIX))
    try:
        return {**json.loads(next(comments, "{}").removeprefix(SETTLED_PREFIX))}
    except (ValueError, TypeError) as error:
        raise UsageError(f"The '{SETTLED_PREFIX}' line of {path} is not a JSON object. Remove it.") from error


def open_setup(path: Path, overrides: dict[str, Any]) -> Setup:
    path = dataset_path(path.absolute())
    selections, settled = open_datasets(path), settled_flags(path)
    if overrides.get("recipe"):
        settled.pop("encoder", None)
    setup = settle(path, selections, settled | overrides)
    setup.target.warn_of_unused(overrides)
    return replace(setup, budget=setup.target.applicable(setup.budget))


def settle(path: Path, selections: list[Selection], overrides: dict[str, Any]) -> Setup:
    """`overrides` may hold the target's options and the budget's fields."""
    own = [selection.dataset for selection in selections if selection.dataset.manifest]

    def agreed(setting: str, values: list[Any], labels: list[Any] | None = None) -> Any:
        for dataset, value, label in zip(own, values, labels or values, strict=True):
            if value != values[0]:
                raise UsageError(
                    f"The datasets differ in {flag(setting)}: {own[0].root} has {(labels or values)[0]}, and "
                    f"{dataset.root} has {label}. Give {flag(setting)} to settle it."
                )
        return values[0] if values else None

    recipe = find_recipe(overrides["recipe"]) if overrides.get("recipe") else None
    remembered = [_manifest(dataset)["budget"] for dataset in own]
    limits = {
        name: agreed(name, [each[name] for each in remembered])
        for name in _BUDGET_FIELDS
        if own and name not in overrides
    }
    limits = (recipe.limits if recipe else {}) | limits
    budget = Budget(**limits | {name: overrides[name] for name in _BUDGET_FIELDS if name in overrides})

    targets = [_manifest(dataset)["target"] for dataset in own]
    if overrides.get("model") or not own:
        spec = find_target(str(overrides.get("model") or (recipe.model if recipe else DEFAULT_MODEL)))
    else:
        agreed(
            "model",
            [_processor_identity(dataset) for dataset in own],
            [target["model"] for target in targets],
        )
        spec = (
            TargetSpec(targets[0]["model"], own[0].folder.processor)
            if targets[0]["processor"]
            else find_target(targets[0]["model"])
        )
    usual = Target(spec)
    if recipe:
        require_trains(recipe, usual.family, spec.model)
    stated = [target["encoder"] or usual.encoder for target in targets]
    # Another model may be one that the remembered encoder can't train.
    usable = [name if name in usual.family.encoders or ":" in name else usual.encoder for name in stated]
    encoder = overrides.get("encoder") or (recipe.encoder if recipe else agreed("encoder", usable))
    transformers = overrides.get("transformers_version") or agreed(
        "transformers_version", [target.get("transformers_version") for target in targets]
    )
    target = Target(replace(spec, encoder=encoder, transformers=transformers))
    if not recipe and len(names := {each.get("recipe") for each in targets}) == 1 and (name := names.pop()):
        recipe = earlier if (earlier := find_recipe(name)).trains(target.family) else None
    return Setup(path, selections, target, budget, recipe)


def _manifest(dataset: Dataset) -> dict[str, Any]:
    return dataset.manifest or {}


def _processor_identity(dataset: Dataset) -> str:
    target = _manifest(dataset)["target"]
    return (
        fingerprint(ProcessorFiles(dataset.folder.processor).contents())
        if target["processor"]
        else str(target["model"])
    )
