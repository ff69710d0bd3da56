"""Whether enough samples survive for a launch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vlmprep.budget import require_at_least
from vlmprep.stats.judged import Judged
from vlmprep.stats.what_if import delivered_lengths, packs_per_epoch
from vlmprep.validate.findings import Check, Findings


@dataclass(frozen=True)
class Launch:
    world_size: int | None = None
    loader_workers: int | None = None
    micro_batch_size: int | None = None

    def __post_init__(self) -> None:
        require_at_least(1, world_size=self.world_size, micro_batch_size=self.micro_batch_size)
        require_at_least(0, loader_workers=self.loader_workers)

    @property
    def is_stated(self) -> bool:
        return self != Launch()


def check_launch(judged: Judged, launch: Launch) -> Iterator[Findings]:
    budget, splits = judged.setup.budget, judged.groups("split")
    ranks, workers, batch = launch.world_size or 1, launch.loader_workers or 1, launch.micro_batch_size or 1
    if "val" not in splits:
        yield Check.NO_VALIDATION_SPLIT.of_dataset("")
    for split, rows in ({"train": np.zeros(0, np.int64)} | splits).items():
        lengths = delivered_lengths(judged.costs, judged.outcomes, budget, rows)
        units, unit = len(lengths), "samples"
        if units and budget.packing_buffer_size and budget.seq_length:
            # Each worker packs its own share, so a buffer is never larger than that.
            buffer = min(budget.packing_buffer_size, max(units // (ranks * workers), 1))
            units, unit = packs_per_epoch(lengths, buffer, budget.seq_length)[0], "packs"
        if units < ranks * workers * batch:
            yield Check.TOO_FEW_SAMPLES.of_dataset(
                f"{split} delivers {units:,} {unit}, "
                f"and {ranks} ranks x {workers} workers x {batch} in a batch "
                f"need {ranks * workers * batch:,}."
            )
