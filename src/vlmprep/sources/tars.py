"""Members of a tar: looked up in a plain one, and streamed out of a compressed one."""

import gzip
import lzma
import os
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from vlmprep.errors import UsageError
from vlmprep.media.blob import Blob, FileSlice
from vlmprep.sample import Reason
from vlmprep.sources.paths import is_litter, loose_form, tidy, top_folder
from vlmprep.sources.spill import Spill


class _Member(NamedTuple):
    offset: int
    size: int


@contextmanager
def reading_tar(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UsageError(f"{path} is cut short, or not a tar ({cause}). Download it again") from error


def _members(tar: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
        if (member.isfile() or member.islnk()) and not is_litter(name := tidy(member.name).lstrip("/")):
            yield name, member


class TarArchive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[str, _Member] = {}
        self._folders: dict[str, list[str]] = defaultdict(list)
        with reading_tar(path), tarfile.open(path, "r:") as tar:
            for name, member in _members(tar):
                found = (
                    self.find(tidy(member.linkname))
                    if member.islnk()
                    else _Member(member.offset_data, member.size)
                )
                if found:
                    self._members[loose_form(name)] = found
                    self._folders[loose_form(os.path.dirname(name))].append(os.path.basename(name))
        tops = {top_folder(name) for name in self._members}
        self.top = tops.pop() if len(tops) == 1 else ""

    def find(self, name: str) -> _Member | None:
        return self._members.get(loose_form(name))

    def names_in(self, folder: str) -> list[str]:
        return self._folders.get(loose_form(folder), [])

    def read(self, member: _Member, spill: Spill, damaged: Reason) -> Blob:
        return FileSlice(self.path, *member)


def stream_members(path: str) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Each file of a compressed tar: name, size and content. Use inside `reading_tar`."""
    with tarfile.open(path, "r:*") as tar:
        for name, member in _members(tar):
            if member.isfile() and (content := tar.extractfile(member)):
                yield name, member.size, content
        # Reading to the end is what checks the compressor's checksum.
        while tar.fileobj.read(2**20):
            pass
