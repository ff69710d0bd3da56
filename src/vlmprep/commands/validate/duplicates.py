"""Samples against each other: keys, exact copies, and media on both sides of a split."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vlmprep.commands.validate.findings import Check, Findings
from vlmprep.core.arrays import Bools, Ints, first_alike


class _Originals(Mapping[int, str]):
    """Names the earlier copy of a sample only when asked."""

    def __init__(self, table: pa.Table, first: Ints) -> None:
        self._table, self._first = table, first

    def __getitem__(self, row: int) -> str:
        key, split = (self._table[name][int(self._first[row])].as_py() for name in ("key", "split"))
        return f"That is {key}, in {split}."

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self._first)


def check_duplicates(table: pa.Table, readable: Bools) -> Iterator[Findings]:
    places = np.arange(len(table))
    keys = pc.dictionary_encode(table["key"].combine_chunks()).indices.to_numpy().astype(np.int64)
    # Keys need only be unique within one dataset of a blend.
    repeated = first_alike(keys << 16 | table["part"].to_numpy()) != places
    yield Check.DUPLICATE_KEY.of_rows(np.flatnonzero(repeated | table["merged"].to_numpy()))
    yield Check.BAD_KEY.of_rows(np.flatnonzero(table["dotted"].to_numpy()))

    first = first_alike(table["digest"].to_numpy())
    copies = Check.DUPLICATE_SAMPLE.of_rows(
        np.flatnonzero((first != places) & readable), _Originals(table, first)
    )
    is_trained = pc.equal(table["split"], "train").to_numpy()
    held_out_first = np.argsort(is_trained, kind="stable")
    later = held_out_first[first_alike(table["digest"].to_numpy()[held_out_first]) != places]
    yield replace(copies, culprits=later[readable[later]])

    media = table["media_digests"].combine_chunks()
    owners, digests = pc.list_parent_indices(media).to_numpy(), media.flatten().to_numpy()
    trained = is_trained[owners]
    # The held-out side is the small one, so it is the one that is hashed.
    on_both = digests[trained][pc.is_in(digests[trained], pa.array(digests[~trained])).to_numpy(False)]
    shared = np.isin(digests, on_both)
    overlap = Check.MEDIA_SHARED_WITH_TRAIN.of_rows(np.unique(owners[shared & ~trained]))
    yield replace(overlap, culprits=np.unique(owners[shared & trained]))
