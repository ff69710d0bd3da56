"""Joining compressed tars, read once from start to end, to the spooled rows that name their members."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import IO

from vlmprep.jobs.spool import Spool, member_key
from vlmprep.limits import MAX_CLIP_BYTES
from vlmprep.media.blob import Blob
from vlmprep.sample import BadRow
from vlmprep.sources.media_store import check_size
from vlmprep.sources.paths import is_image_name, loose_form, top_folder
from vlmprep.sources.places import MediaPlaces
from vlmprep.sources.spill import Spill
from vlmprep.sources.tars import reading_tar, stream_members


class ArchiveJoin:
    """Yields rows as soon as all their media have gone by. Those are then in `held`, until the next rows."""

    def __init__(
        self,
        spool: Spool,
        places: list[MediaPlaces],
        takes: Callable[[int], bool],
        passing: Spill,
        lasting: Spill,
    ) -> None:
        """`passing` holds a member whose rows are all ready, `lasting` one that some row is waiting with."""
        self.held: dict[int, dict[str, Blob | list[str] | BadRow]] = defaultdict(dict)
        self.waiting: dict[int, set[int]] = defaultdict(set)
        """The rows that have some of their media, with the keys of those."""
        self._spool, self._places, self._takes = spool, places, takes
        self._passing, self._lasting = passing, lasting
        self._done: set[int] = set()
        self._with_folders: set[int] = set()

    def stream(self, path: str) -> Iterator[list[int]]:
        views = [
            (number, a)
            for number, places in enumerate(self._places)
            for a in places.streamed
            if a.path == path
        ]
        top = None
        with reading_tar(path):
            for member, size, content in stream_members(path):
                top = top_folder(member) if top is None else top
                names = [
                    (number, name) for number, archive in views for name in archive.paths_for(member, top)
                ]
                yield from self._offer(names, size, content)

    def _want(self, places: int, name: str) -> list[int]:
        key = member_key(places, loose_form(name))
        rows = [row for row in self._spool.rows_wanting(key) if row not in self._done and self._takes(row)]
        for row in rows:
            self.waiting[row].add(key)
        return rows

    def _is_ready(self, row: int) -> bool:
        return len(self.waiting[row]) == self._spool.members_needed(row)

    def _offer(self, names: list[tuple[int, str]], size: int, content: IO[bytes]) -> Iterator[list[int]]:
        rows: set[int] = set()
        wanted = []
        for places, name in names:
            if loose_form(name) in self.held[places]:
                continue
            folder, base = posixpath.split(name)
            by_name = self._want(places, name)
            by_folder = self._want(places, folder) if folder and is_image_name(base) else []
            if by_folder and isinstance(frames := self.held[places].setdefault(loose_form(folder), []), list):
                frames.append(base)
                self._with_folders.update(by_folder)
            if by_name or by_folder:
                wanted.append((places, loose_form(name)))
                rows.update(by_name, by_folder)
        if not wanted:
            return
        # More of a folder's frames may come at any time, so its rows wait for the end.
        ready = sorted(row for row in rows if self._is_ready(row) and row not in self._with_folders)
        lasts = len(ready) < len(rows)
        try:
            check_size(size, MAX_CLIP_BYTES)
            blob: Blob | BadRow = (self._lasting if lasts else self._passing).keep(content, size)
        except BadRow as fault:
            blob = fault
        for places, name in wanted:
            self.held[places][name] = blob
        yield from self._release(ready)
        for places, name in [] if lasts else wanted:
            del self.held[places][name]
        self._passing.clear()
        if not self.waiting:
            self._lasting.clear()
            for members in self.held.values():
                members.clear()

    def _release(self, rows: list[int]) -> Iterator[list[int]]:
        for row in rows:
            del self.waiting[row]
        self._done.update(rows)
        if rows:
            yield rows

    def at_the_end(self) -> Iterator[list[int]]:
        """The rows that were waiting only for the rest of a folder."""
        return self._release(sorted(filter(self._is_ready, self.waiting)))
