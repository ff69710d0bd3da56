"""`vlmprep copy-processor`. A launch may run it, so it needs only what a trainer's environment has."""

from typing import Any

from vlmprep.core.errors import UsageError
from vlmprep.models.target import Target, TargetSpec
from vlmprep.options.commands import CopyProcessor
from vlmprep.storage.hub import fetch_processor
from vlmprep.storage.paths import path_of


def copy_processor(options: CopyProcessor) -> dict[str, Any]:
    model = str(options.model)
    original = path_of(model) if path_of(model).is_dir() else fetch_processor(model)
    if original is None:
        raise UsageError(
            f"{model} is not a folder here, is not in the cache, and the Hub did not serve it. "
            "Give a folder with the processor's files, or run this where the Hub can be reached."
        )
    target = Target(TargetSpec(model, original))
    folder, contents = path_of(options.output_dir).absolute(), target.training_copy()
    if folder.resolve() == original.resolve():
        raise UsageError(f"--output-dir {folder} is the processor's own folder. Give another.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return {"processor": str(folder), "resampling_switched_off": target.family.resamples}
