"""An Energon split as the map-style dataset that NeMo Automodel needs. Energon itself is not used."""

import io
import os
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from braceexpand import braceexpand

from vlmprep.errors import UsageError
from vlmprep.training.example import Example
from vlmprep.training.members import FIELD_MAP, read_members


class ShardDataset:
    """The samples of one split, less those that split.yaml excludes, as conversations with inline media."""

    def __init__(self, path_or_dataset: str | os.PathLike[str], split: str = "train") -> None:
        self._folder = Path(path_or_dataset)
        meta = self._folder / ".nv-meta"
        if not any((meta / name).is_file() for name in (".info.json", ".info.yaml")):
            raise UsageError(
                f"{self._folder} is not a finished Energon dataset. Give a converter's output folder."
            )
        splits = yaml.safe_load((meta / "split.yaml").read_text())
        if split not in splits["split_parts"]:
            raise UsageError(
                f"There is no split '{split}'. Choose one of {', '.join(splits['split_parts'])}."
            )
        self._field_map = yaml.safe_load((meta / "dataset.yaml").read_text()).get("field_map", FIELD_MAP)
        excluded = _expand(splits.get("exclude") or [])
        self._shards = [name for name in _expand(splits["split_parts"][split]) if name not in excluded]
        excluded_keys: dict[str, set[str]] = {}
        for entry in excluded:
            shard, _, key = entry.partition(".tar/")
            excluded_keys.setdefault(f"{shard}.tar", set()).add(key)
        # One array, because forked loader workers would each copy a list of Python objects.
        self._places = np.concatenate(
            [np.empty((0, 3), np.int64)]
            + [self._find(index, excluded_keys.get(name)) for index, name in enumerate(self._shards)]
        )

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> dict[str, Any]:
        shard, start, end = self._places[index].tolist()
        key, members = self._read(shard, start, end)
        try:
            return Example.decode(read_members(members, self._field_map)).to_inline()
        except ValueError as error:
            raise ValueError(
                f"{self._shards[shard]}/{key}: {error} "
                "(`vlmprep validate --write-excludes` excludes such samples.)"
            ) from error

    def _find(self, shard: int, excluded_keys: set[str] | None) -> "np.ndarray[Any, Any]":
        """Rows of (shard, first byte, end byte)."""
        path = self._folder / self._shards[shard]
        offsets = np.fromfile(f"{path}.idx", "<u8").astype(np.int64)
        places = np.column_stack([np.full(len(offsets) - 1, shard), offsets[:-1], offsets[1:]])
        if not excluded_keys:
            return places
        with tarfile.open(path, "r:") as tar:
            unwanted = [member.offset for member in tar if _split_name(member.name)[0] in excluded_keys]
        return places[~np.isin(places[:, 1], unwanted)]

    def _read(self, shard: int, start: int, end: int) -> tuple[str, dict[str, bytes]]:
        with (self._folder / self._shards[shard]).open("rb") as file:
            file.seek(start)
            data = file.read(end - start)
        key, members = "", {}
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
            for member in tar:
                if member.isfile():
                    key, extension = _split_name(member.name)
                    members[extension] = data[member.offset_data : member.offset_data + member.size]
        return key, members


def _expand(patterns: list[str]) -> dict[str, None]:
    """Names in order, with ranges such as `{000..012}` written out."""
    return dict.fromkeys(name for pattern in patterns for name in braceexpand(pattern))


def _split_name(name: str) -> tuple[str, str]:
    folder, slash, file = name.rpartition("/")
    stem, _, extension = file.partition(".")
    return folder + slash + stem, extension
