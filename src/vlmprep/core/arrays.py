"""Names for arrays, and finding their equal values."""

from typing import Any

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[Any]
Bools = npt.NDArray[np.bool_]


def distinct(values: Ints) -> tuple[Ints, Ints]:
    """The distinct values, and the place of each value among them. Hashing beats NumPy's sort."""
    import pyarrow as pa  # A trainer imports this module, and may have NumPy alone.

    encoded = pa.array(values).dictionary_encode()
    return encoded.dictionary.to_numpy(), encoded.indices.to_numpy()


def first_alike(values: Ints) -> Ints:
    """For each value, the place where it first occurs."""
    kinds, kind = distinct(values)
    first = np.empty(len(kinds), np.int64)
    first[kind[::-1]] = np.arange(len(values))[::-1]
    return np.asarray(first[kind])
