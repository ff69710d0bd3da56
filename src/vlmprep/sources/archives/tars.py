"""Members of a tar: looked up in a plain one, and streamed out of a compressed one."""

import gzip
import json
import lzma
import posixpath
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

from vlmprep.core.errors import UsageError
from vlmprep.core.rejects import Reason
from vlmprep.media.blob import Blob, FileSlice
from vlmprep.sources.archives.paths import is_litter, loose_form, tidy, top_folder
from vlmprep.sources.archives.spill import Spill
from vlmprep.storage.paths import path_of
from vlmprep.storage.remote import RemotePath
from vlmprep.storage.scratch import kept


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
    """Files and links."""
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
        is_file = member.isfile() or member.islnk() or member.issym()
        if is_file and not is_litter(name := tidy(member.name).lstrip("/")):
            yield name, member


def _target(name: str, link: tarfile.TarInfo) -> str:
    folder = posixpath.dirname(name) if link.issym() else ""
    return posixpath.normpath(posixpath.join(folder, tidy(link.linkname))).lstrip("/")


def _index(path: Path) -> tuple[list[tuple[str, int, int]], list[tuple[str, str]]]:
    """Each file with its offset and size, and each link with its target."""
    files, links = [], []
    with reading_tar(path), path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for name, member in _members(tar):
            if member.isfile():
                files.append((name, member.offset_data, member.size))
            else:
                links.append((name, _target(name, member)))
    return files, links


class TarArchive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[str, _Member] = {}
        self._folders: dict[str, list[str]] = defaultdict(list)
        if isinstance(path, RemotePath):  # A tar has no index, so finding its members takes a pass over it.
            index = kept((str(path), path.stat()), lambda file: file.write_text(json.dumps(_index(path))))
            files, links = json.loads(index.read_bytes())
        else:
            files, links = _index(path)
        for name, *place in files:
            self._add(name, _Member(*place))
        for name, target in links:
            if found := self.find(target):
                self._add(name, found)
        tops = {top_folder(name) for name in self._members}
        self.top = tops.pop() if len(tops) == 1 else ""

    def _add(self, name: str, member: _Member) -> None:
        self._members[loose_form(name)] = member
        self._folders[loose_form(posixpath.dirname(name))].append(posixpath.basename(name))

    def names(self) -> Iterator[str]:
        return iter(self._members)

    def find(self, name: str) -> _Member | None:
        return self._members.get(loose_form(name))

    def names_in(self, folder: str) -> list[str]:
        return self._folders.get(loose_form(folder), [])

    def extent(self, member: _Member) -> tuple[int, int]:
        return member

    def read(self, member: _Member, spill: Spill, damaged: Reason) -> Blob:
        return FileSlice(self.path, *member)


@contextmanager
def _opened(path: str) -> Iterator[tarfile.TarFile]:
    with path_of(path).open("rb") as file, tarfile.open(fileobj=file, mode="r:*") as tar:
        yield tar


def stream_members(path: str, in_order: bool) -> Iterator[tuple[list[str], int, IO[bytes]]]:
    """Each file of a tar: its names, size and content. Use inside `reading_tar`.

    A link's content lies elsewhere, and going back means inflating again. So unless they are needed
    `in_order`, the links to each file come together at the end, in one more pass at most.
    """
    files: dict[str, _Member] = {}
    links: dict[str, list[str]] = defaultdict(list)

    def content(tar: tarfile.TarFile, place: _Member) -> IO[bytes]:
        info = tarfile.TarInfo()
        info.offset_data, info.size = place
        return cast(IO[bytes], tar.extractfile(info))

    with _opened(path) as tar, _opened(path) as behind:
        for name, member in _members(tar):
            if member.isfile():
                files[name] = _Member(member.offset_data, member.size)
                yield [name], member.size, cast(IO[bytes], tar.extractfile(member))
            elif in_order and (place := files.get(_target(name, member))):
                yield [name], place.size, content(behind, place)
            else:
                links[_target(name, member)].append(name)
        # Reading to the end is what checks the compressor's checksum.
        while tar.fileobj.read(2**20):
            pass
        for place, target in sorted((files[target], target) for target in links if target in files):
            yield links[target], place.size, content(behind, place)
