"""The tasks of a job share the hashing, and none waits for another.

Each batch's result is a file. A task does its own batches, and then those that are still missing. So tasks
that run side by side divide the work, and one that runs alone does it all.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from vlmprep.core.arrays import Ints
from vlmprep.core.errors import VlmprepError
from vlmprep.core.processes import report_progress
from vlmprep.dataset.fetching import Place, in_batches, places_in
from vlmprep.dataset.format.checksums import with_checksum, without_checksum
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.dataset.pool import read_in_pool
from vlmprep.storage.paths import each_at

Work = Callable[[list[Place]], Any]
"""Its result is plain JSON."""


@dataclass(frozen=True)
class Hashing:
    """In this process and its workers alone."""

    workers: int | None

    def results(self, name: str, work: Work, table: pa.Table, batches: list[Ints]) -> Iterator[Any]:
        return in_batches(work, table, batches, self.workers)


@dataclass(frozen=True)
class SharedHashing(Hashing):
    out: OutputFolder
    folder: Path
    task: int
    tasks: int

    def results(self, name: str, work: Work, table: pa.Table, batches: list[Ints]) -> Iterator[Any]:
        def urgency(number: int) -> tuple[int, int]:
            """Another task's batches are taken from their end, while it works from their start."""
            distance = (number - self.task) % self.tasks
            return distance, -number if distance else number

        places = table.select(Place._fields).combine_chunks()
        files = [self.folder / f"{name}-{number:06}.json" for number in range(len(batches))]
        jobs = [(files[n], places.take(batches[n])) for n in sorted(range(len(batches)), key=urgency)]
        list(read_in_pool(partial(_unless_done, self.out, work), jobs, sum(map(len, batches)), self.workers))
        return each_at(self.out.root, self._read, files)

    def _read(self, file: Path) -> Any:
        try:
            return without_checksum(json.loads(file.read_bytes()))["result"]
        except (FileNotFoundError, ValueError, LookupError, AttributeError):
            self.out.remove(file)
            raise VlmprepError(
                f"{file} is damaged. Run the same command again, which makes it anew."
            ) from None


def _unless_done(out: OutputFolder, work: Work, job: tuple[Path, pa.Table]) -> None:
    file, places = job
    if not file.is_file():
        out.write(file, json.dumps(with_checksum({"result": work(places_in(places))})).encode())
    report_progress(len(places))
