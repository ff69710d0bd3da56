"""What a trial is asked to run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlmprep.options.budget import Budget


@dataclass(frozen=True, kw_only=True)
class TrialRequest:
    dataset: Path
    processor: str
    encoder: str
    budget: Budget
    pipeline_microbatches: int
    keys: list[str]

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "TrialRequest":
        return cls(
            dataset=Path(value["dataset"]).resolve(),
            processor=value["processor"],
            encoder=value["encoder"],
            budget=Budget(**value["budget"]),
            pipeline_microbatches=value.get("pipeline_microbatches") or 1,
            keys=value["keys"],
        )
