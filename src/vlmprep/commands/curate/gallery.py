"""Sketches of many pictures on a scratch disk, and an index that finds those like a given one."""

from pathlib import Path

import faiss
import numpy as np
import numpy.typing as npt

from vlmprep.media.likeness import SKETCH, alike

# A graph of neighbours costs the same however alike the pictures are. A hash puts all charts in one bucket.
_LINKS, _BREADTH = 16, 64
_CANDIDATES, _MOST_COMPARED = 16, 4


def _point(picture: np.void) -> npt.NDArray[np.float32]:
    """The same at any brightness, and within a byte."""
    coarse = picture["coarse"].reshape(1, -1).astype(np.float32)
    return np.asarray(np.clip(128 + 40 * (coarse - coarse.mean()) / max(coarse.std(), 1), 0, 255).round())


class Gallery:
    """Several processes may search one that has been saved."""

    def __init__(self, folder: Path) -> None:
        faiss.omp_set_num_threads(1)
        self._file, self._saved = folder / "sketches", folder / "index"
        self._sketches = np.zeros(0, SKETCH)
        if self._saved.exists():
            self._index = faiss.read_index(str(self._saved))
            self._sketches = np.memmap(self._file, SKETCH, "r")
        else:
            size, in_bytes = SKETCH["coarse"].itemsize, faiss.ScalarQuantizer.QT_8bit_direct
            self._index = faiss.IndexHNSWSQ(size, in_bytes, _LINKS)  # type: ignore[arg-type]
            self._index.train(np.zeros((1, size), np.float32))
            self._index.hnsw.efSearch = _BREADTH

    def add(self, picture: np.void) -> None:
        if (size := self._index.ntotal) == len(self._sketches):
            self._sketches = np.memmap(self._file, SKETCH, "r+" if size else "w+", shape=2 * size + 8)
        self._sketches[size] = picture
        self._index.add(_point(picture))

    def save(self) -> None:
        if self._index.ntotal:
            faiss.write_index(self._index, str(self._saved))

    def like(self, picture: np.void) -> list[int]:
        """The numbers of the pictures whose sketch is like this one, the closest first."""
        rows = self._index.search(_point(picture), _CANDIDATES)[1][0]
        rows = rows[rows >= 0]
        return list(rows[alike(picture, self._sketches[rows], _MOST_COMPARED)].tolist())
