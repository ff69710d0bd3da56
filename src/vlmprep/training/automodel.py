"""An Energon split as the map-style dataset that NeMo Automodel needs. Energon itself is not used."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from vlmprep.core.errors import UsageError
from vlmprep.dataset.format.codec import FIELD_MAP, read_members
from vlmprep.dataset.format.reader import read_sample_at, read_samples
from vlmprep.dataset.opening import Dataset
from vlmprep.storage.paths import is_remote
from vlmprep.training.example import Example


class ShardDataset:
    """The samples of one split, less those that split.yaml excludes, as conversations with inline media."""

    def __init__(self, path_or_dataset: str | os.PathLike[str], split: str = "train") -> None:
        if is_remote(path_or_dataset):
            raise UsageError(
                f"{path_or_dataset} is in a bucket, and ShardDataset reads a disk. Copy the dataset to one, "
                "or train through Energon."
            )
        dataset = Dataset(Path(path_or_dataset))
        if split not in dataset.splits:
            raise UsageError(f"There is no split '{split}'. Choose one of {', '.join(dataset.splits)}.")
        self._folder, self._field_map = dataset.root, dataset.field_map or FIELD_MAP
        self._shards = list(dict.fromkeys(dataset.splits[split]))
        excluded_keys: dict[str, set[str]] = {}
        for entry in dataset.excludes:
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
            return Example.open(read_members(members, self._field_map)).to_inline()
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
        with path.open("rb") as file:
            unwanted = [
                each.offset for each in read_samples(file, lambda _: False) if each.key in excluded_keys
            ]
        return places[~np.isin(places[:, 1], unwanted)]

    def _read(self, shard: int, start: int, end: int) -> tuple[str, dict[str, bytes]]:
        stored = read_sample_at(self._folder / self._shards[shard], start, end - start)
        return stored.key, stored.members
