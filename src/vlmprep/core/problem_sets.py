"""A set of problems for each of many samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from vlmprep.core.arrays import Bools, Ints, distinct
from vlmprep.core.problems import Problem

_BITS = 62
_WORDS = max(problem.bit for problem in Problem).bit_length() // _BITS + 1


def _words(mask: int) -> list[int]:
    return [mask >> _BITS * word & 2**_BITS - 1 for word in range(_WORDS)]


def _joined(words: Sequence[int]) -> int:
    return sum(bits << _BITS * word for word, bits in enumerate(words))


@dataclass(frozen=True, eq=False)
class ProblemSets:
    """Acts as an array of masks that have no bound on their size."""

    words: Ints
    """A row for each sample, and a column for each 62 problems."""

    @classmethod
    def of(cls, masks: Sequence[int]) -> "ProblemSets":
        return cls(np.array(list(map(_words, masks)), np.int64).reshape(-1, _WORDS))

    @classmethod
    def none(cls, count: int) -> "ProblemSets":
        return cls(np.zeros((count, _WORDS), np.int64))

    def __len__(self) -> int:
        return len(self.words)

    def __or__(self, other: "ProblemSets | int") -> "ProblemSets":
        return ProblemSets(self.words | (other.words if isinstance(other, ProblemSets) else _words(other)))

    def __and__(self, mask: int) -> "ProblemSets":
        return ProblemSets(self.words & _words(mask))

    @overload
    def __getitem__(self, rows: int) -> int: ...
    @overload
    def __getitem__(self, rows: Ints) -> "ProblemSets": ...
    def __getitem__(self, rows: Any) -> Any:
        return (
            ProblemSets(self.words.take(rows, axis=0))
            if np.ndim(rows)
            else _joined(self.words[rows].tolist())
        )

    def has(self, mask: int = -1) -> Bools:
        """Any of those problems."""
        return np.asarray((self & mask).words.any(axis=1))

    def union(self) -> int:
        return _joined(np.bitwise_or.reduce(self.words, axis=0, initial=0).tolist())

    def replaced(self, rows: Ints, others: "ProblemSets") -> "ProblemSets":
        words = self.words.copy()
        words[rows] = others.words
        return ProblemSets(words)

    def only_where(self, holds: Bools) -> "ProblemSets":
        return ProblemSets(self.words * holds[:, None])

    def distinct(self) -> tuple[list[int], Ints]:
        """The distinct masks, and the place of each sample's among them."""
        kinds, kind = distinct(self.words[:, 0])
        for column in self.words.T[1:]:
            kinds, kind = distinct(distinct(column)[1].astype(np.int64) * len(kinds) + kind)
        example = np.empty(len(kinds), np.int64)
        example[kind] = np.arange(len(kind))
        return list(map(_joined, self.words[example].tolist())), kind


def flag_where(holds: Bools, problem: Problem | int) -> ProblemSets:
    mask = problem if isinstance(problem, int) else problem.bit
    return ProblemSets(holds[:, None] * np.array(_words(mask), np.int64))
