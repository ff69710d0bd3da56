"""A receipt lists the version of each file that its chunk read, and counts only while they are current."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from vlmprep.storage.paths import each_at, is_remote, path_of, version_now
from vlmprep.storage.remote import RemotePath
from vlmprep.storage.versions import Reads, version_of

_WORTH_A_LISTING = 32


def inputs_read(reads: Reads) -> dict[str, str | None]:
    return {path: reads.versions.get(path) or version_now(path) for path in sorted(reads.inputs)}


class PresentInputs:
    def __init__(self) -> None:
        self._known: dict[str, str | None] = {}
        self._asked_in: Counter[str] = Counter()
        self._listed: set[str] = set()

    def changed(self, read: dict[str, str | None]) -> Iterator[str]:
        """A file that has since been deleted changes nothing, if all chunks have read the same one."""
        self._look_up([path for path in read if is_remote(path) and path not in self._known])
        for path, version in read.items():
            now = self._known.get(path) if is_remote(path) else version_now(path)
            if now is None:
                now = self._known[path] = self._known.get(path) or version
            if now != version:
                yield path

    def _look_up(self, urls: list[str]) -> None:
        self._asked_in.update(folders := list(map(posixpath.dirname, urls)))
        for folder in set(folders) - self._listed:
            if self._asked_in[folder] >= _WORTH_A_LISTING:
                self._listed.add(folder)
                entries = RemotePath(folder).object.entries()
                self._known |= {f"{folder}/{each.name}": version_of(each) for each in entries if each.etag}
        if single := [url for url in urls if url not in self._known]:
            self._known |= dict(zip(single, each_at(path_of(single[0]), version_now, single), strict=True))
