"""Sketches of many pictures on a scratch disk, and an index that finds those like a given one."""

from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np

from vlmprep.media.likeness import SKETCH, are_alike, may_be_alike

# Four tables, each probed with a bit flipped, find every hash within 7 bits and most within 10.
_TABLES, _FLIPS, _RADIUS = 4, 1, 11
_MOST_CANDIDATES = 2000
_MOST_COMPARED = 12


class Gallery:
    """The file holds SKETCH records. Several processes may search one that is no longer added to."""

    def __init__(self, path: Path) -> None:
        faiss.omp_set_num_threads(1)
        self._path, self._index = path, faiss.IndexBinaryMultiHash(64, _TABLES, 64 // _TABLES)
        self._index.nflip = _FLIPS
        self._sketches = np.zeros(0, SKETCH)
        self.size = path.stat().st_size // SKETCH.itemsize if path.exists() else 0
        if self.size:
            self._sketches = np.memmap(path, SKETCH, "r")
            self._index.add(np.ascontiguousarray(self._sketches["hash"]))

    def add(self, picture: np.void) -> None:
        if self.size == len(self._sketches):
            self._sketches = np.memmap(
                self._path, SKETCH, "r+" if self.size else "w+", shape=2 * self.size + 8
            )
        self._sketches[self.size] = picture
        self._index.add(picture["hash"][None])
        self.size += 1

    def like(self, picture: np.void) -> Iterator[int]:
        """The numbers of the pictures that are the same as this one, the closest first."""
        _, distances, rows = self._index.range_search(picture["hash"][None], _RADIUS)
        nearest = rows[np.lexsort((rows, distances))[:_MOST_CANDIDATES]]
        for row in may_be_alike(picture, self._sketches, nearest)[:_MOST_COMPARED]:
            if are_alike(picture, self._sketches[row]):
                yield row
