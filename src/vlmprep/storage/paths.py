"""From what a user types to a `Path`, which may be in a bucket, and what is asked of both kinds alike."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from vlmprep.storage.ahead import in_order
from vlmprep.storage.remote import RemotePath
from vlmprep.storage.scratch import scratch_path
from vlmprep.storage.versions import saw, version_of

Item = TypeVar("Item")
Result = TypeVar("Result")
_IN_BUCKET = re.compile(r"(?:s3|msc):/+[^/]")


def is_remote(name: object) -> bool:
    """Also with the one slash that `Path` leaves of a URL."""
    return bool(_IN_BUCKET.match(str(name)))


def path_of(name: str | os.PathLike[str]) -> Path:
    return RemotePath(str(name)) if is_remote(name) else Path(name)


def full_name(name: str | os.PathLike[str]) -> str:
    """The same from any working folder. Links are not followed."""
    return str(path_of(name).resolve()) if is_remote(name) else os.path.abspath(os.path.expanduser(name))


def on_disk(path: Path) -> Path:
    """For a library that takes only local files."""
    return path.local_copy() if isinstance(path, RemotePath) else path


@contextmanager
def opened_on_disk(path: Path) -> Iterator[BinaryIO]:
    """For a file that is read all through, and more than once. An object's copy goes when it is closed."""
    if not isinstance(path, RemotePath):
        with path.open("rb") as file:
            yield file
        return
    copy = scratch_path()
    try:
        path.copy_to(copy, 0, path.stat().st_size)
        with copy.open("rb") as file:
            yield file
    finally:
        copy.unlink(missing_ok=True)


def in_energon(path: Path) -> str:
    """Energon takes `s3://` for a local path, and knows each bucket as a profile."""
    return path.object.in_energon if isinstance(path, RemotePath) else str(path)


def file_sizes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    """Of those that are files."""
    if isinstance(folder, RemotePath):
        names = set(names)
        entries = folder.object.entries(deep=any("/" in name for name in names))
        return {each.name: each.size for each in entries if each.name in names and not each.is_folder}
    return {name: path.stat().st_size for name in names if (path := folder / name).is_file()}


def each_at(place: Path, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`. Where `place` is in a bucket, several calls wait for it at once."""
    return in_order(function, items) if isinstance(place, RemotePath) else map(function, items)


def version_now(name: str) -> str | None:
    """None if it is not there."""
    try:
        return version_of(path_of(name).stat())
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_bytes_at(path: Path, offset: int, size: int) -> bytes:
    if isinstance(path, RemotePath):
        return path.read_at(offset, size)
    with path.open("rb") as file:
        saw(path, version_of(os.fstat(file.fileno())))
        file.seek(offset)
        return file.read(size)
