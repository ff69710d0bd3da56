"""All that decides what a conversion writes."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlmprep.options.groups import ConversionOptions, PlannedSettings
from vlmprep.sources.find.locate import Source


@dataclass(frozen=True, kw_only=True)
class ConversionSettings(ConversionOptions, PlannedSettings):
    source: Source
    model: str | None = None
    media_root: Sequence[str] = ()
