"""InternVL's meta.json, which gives each subset's annotations and the folder of its media."""

import json
import os
from pathlib import Path
from typing import Any

from vlmprep.core.errors import UsageError
from vlmprep.sources.containers import container_of
from vlmprep.sources.find.selection import RowFile
from vlmprep.sources.find.splits import split_word
from vlmprep.storage.paths import full_name, is_remote, path_of

_MOST_BYTES, _MOST_REPEATS = 2**20, 100


def mixture_in(path: Path) -> dict[str, dict[str, Any]]:
    """Empty for any other file."""
    if path.suffix.lower() != ".json" or not path.is_file() or path.stat().st_size > _MOST_BYTES:
        return {}
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError, OSError):
        return {}
    entries = value.values() if isinstance(value, dict) else [None]
    is_mixture = all(isinstance(each, dict) and isinstance(each.get("annotation"), str) for each in entries)
    return dict(value) if is_mixture else {}


def mixture_files(path: Path, entries: dict[str, dict[str, Any]], within: Path | None) -> list[RowFile]:
    """With absolute names. With `within`, a path that leads out of that folder is refused."""

    def find(subset: str, name: str) -> str:
        # InternVL takes them from the folder where training starts, which is mostly above the file.
        places = (
            path_of(full_name(name if is_remote(name) else folder / name))
            for folder in (*path.parents[:4], Path.cwd())
        )
        if (found := next((place for place in places if place.exists()), None)) is None:
            raise UsageError(
                f"{path} names {name} for {subset}, which does not exist. "
                f"Correct it, or add --exclude-subset {subset}."
            )
        if within and not found.is_relative_to(within):
            raise UsageError(
                f"{path} names {found}, outside its folder. If it is meant to, give that file as the source."
            )
        return str(found)

    files = []
    for subset, entry in entries.items():
        name = find(subset, entry["annotation"])
        if not (container := container_of(name)):
            raise UsageError(f"{path} names {name} for {subset}, which is no JSON or JSONL file.")
        root = find(subset, str(entry["root"])) if entry.get("root") else None
        if (
            type(repeats := entry.get("repeat_time", 1)) not in (int, float)
            or not 0 <= repeats <= _MOST_REPEATS
        ):
            raise UsageError(
                f"{path} has repeat_time {repeats!r} for {subset}. Give a number from 0 to {_MOST_REPEATS}."
            )
        files.append(
            RowFile(name, container, subset, split_word(os.path.basename(name)) or "train", root, repeats)
        )
    return files
