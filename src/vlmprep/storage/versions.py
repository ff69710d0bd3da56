"""Which version of each input a piece of work has really read, as open files and responses tell it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

_SEVERAL = "several"
"""No file ever has this version."""


@dataclass(eq=False)
class Reads:
    versions: dict[str, str] = field(default_factory=dict)
    inputs: set[str] = field(default_factory=set)
    """The others are the work's own files, or were only looked at."""


_watching: list[Reads] = []


def version_of(status: Any) -> str:
    """An object's ETag. A file's size and time, which unlike its inode are the same on every node."""
    etag = getattr(status, "etag", None)
    return etag.strip('"') if etag else f"{status.st_size}-{status.st_mtime_ns}"


def saw(path: object, version: str) -> None:
    for reads in _watching:
        if reads.versions.setdefault(str(path), version) != version:
            reads.versions[str(path)] = _SEVERAL


def note_input(path: object, version: str | None = None) -> None:
    for reads in _watching:
        reads.inputs.add(str(path))
    if version:
        saw(path, version)


@contextmanager
def watching() -> Iterator[Reads]:
    _watching.append(reads := Reads())
    try:
        yield reads
    finally:
        _watching.remove(reads)
