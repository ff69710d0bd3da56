"""A row on its way through the stages."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from vlmprep.core.sample import BadRow, Origin, Picture, Reject, Row
from vlmprep.sources.archives.media_store import MediaStore

Form = TypeVar("Form", bound="Draft")
NextForm = TypeVar("NextForm")


@dataclass(kw_only=True)
class Draft:
    key: str
    id: str | None
    origin: Origin
    subset: str
    split: str
    row: Row
    store: MediaStore
    """Where its media are."""
    first_clip: int | None = None
    """A hash that is the same for the rows that start with the same clip."""
    draw: int | None = None
    """The hash by which it may be drawn for val."""
    links: list[int] = field(default_factory=list)
    """The hashes of its clips."""
    pictures: list[Picture] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    earlier_repairs: list[str] = field(default_factory=list)
    """Those of a sample that has been stored before."""
    box_grids: dict[int, tuple[int, int]] = field(default_factory=dict)

    def rejected(self, fault: BadRow) -> Reject:
        return Reject(self.id, self.origin, fault.reason, fault.detail)


def through(stage: Callable[[Form], NextForm], items: Iterable[Form | Reject]) -> Iterator[NextForm | Reject]:
    """A row for which `stage` raises BadRow goes on as a reject."""
    for item in items:
        try:
            result = stage(item) if isinstance(item, Draft) else item
        except BadRow as fault:
            assert isinstance(item, Draft)
            result = item.rejected(fault)
        yield result
