"""Joining compressed tars, read once from start to end, to the spooled rows that name their members."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import xxhash

from vlmprep.commands.convert.spool import Spool, member_key
from vlmprep.core.errors import UsageError
from vlmprep.core.limits import MAX_CLIP_BYTES
from vlmprep.core.rejects import BadRow
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.jobs.plan import Assignment, Receipt
from vlmprep.media.blob import Blob
from vlmprep.media.names import is_image_name
from vlmprep.sources.archives.media_store import MediaStore, check_size
from vlmprep.sources.archives.paths import loose_form, top_folder
from vlmprep.sources.archives.spill import Spill
from vlmprep.sources.archives.tars import reading_tar, stream_members


class Orders(NamedTuple):
    skip: frozenset[int] = frozenset()
    """Spooled rows that are another chunk's."""
    archives: tuple[str, ...] = ()
    """The compressed tars that the leftover chunk has to read again."""

    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(repr((sorted(self.skip), self.archives)).encode())


def share_out(archives: dict[int, str], leftover: int, finished: dict[int, Receipt]) -> list[Assignment]:
    """Give each streamed row to exactly one chunk: the only archive that holds its media, or the leftover.

    An archive's receipt notes the rows that it `claimed`, those that it `yielded` since another archive has
    them too, and whether it held only a `partial` set of some row's media.
    """
    notes = {chunk: finished[chunk].notes for chunk in archives}
    claims = Counter(row for own in notes.values() for row in own["claimed"])
    contested = {row for row, count in claims.items() if count > 1}.union(
        *(own["yielded"] for own in notes.values())
    )
    redone = {
        chunk: Orders(frozenset(contested.intersection(own["claimed"] + own["yielded"])))
        for chunk, own in notes.items()
        if not contested.isdisjoint(own["claimed"])
    }
    reread = (
        archives[chunk] for chunk, own in notes.items() if own["partial"] or own["yielded"] or chunk in redone
    )
    orders = Orders(frozenset(claims) - contested, tuple(reread))
    if leftover not in finished or finished[leftover].notes["basis"] != orders.digest():
        redone[leftover] = orders
    return [Assignment(*pair) for pair in redone.items()]


class ArchiveJoin:
    """Yields rows as soon as all their media have gone by. Those are then in `held`, until the next rows."""

    def __init__(
        self, spool: Spool, stores: dict[int, MediaStore], skip: frozenset[int], out: OutputFolder
    ) -> None:
        self.held: dict[int, dict[str, Blob | list[str] | BadRow]] = defaultdict(dict)
        self.waiting: dict[int, set[int]] = defaultdict(set)
        """The rows that have some of their media, with the keys of those."""
        self._spool, self._stores = spool, stores
        # One holds a member whose rows are all ready, and the other those that some row is waiting with.
        self._for_ready, self._for_waiting = Spill(out.temporary_path), Spill(out.temporary_path)
        self._done = set(skip)
        for places, store in stores.items():
            store.streamed = self.held[places]
        self._with_folders: set[int] = set()

    def close(self) -> None:
        for store in self._stores.values():
            store.streamed = {}
        self._for_ready.clear()
        self._for_waiting.clear()

    def ready_rows(self, archives: Iterable[str]) -> Iterator[list[int]]:
        for path in archives:
            yield from self._stream(path)
        # These were waiting only for the rest of a folder.
        yield from self._release(sorted(filter(self._is_ready, self.waiting)))

    def _stream(self, path: str) -> Iterator[list[int]]:
        stores = sorted(self._stores.items())
        views = [
            (number, each) for number, store in stores for each in store.places.streamed if each.path == path
        ]
        top, spellings = None, dict[str, str]()
        with reading_tar(path):
            for members, size, content in stream_members(path, in_order=False):
                top = top_folder(members[0]) if top is None else top
                if (twin := spellings.setdefault(loose_form(members[0]), members[0])) != members[0]:
                    raise UsageError(
                        f"{path} has both {twin} and {members[0]}, which can't be told apart while it is "
                        "streamed. Unpack it, or make it a plain tar"
                    )
                names = [
                    (number, name)
                    for member in members
                    for number, archive in views
                    for name in archive.paths_for(member, top)
                ]
                yield from self._offer(names, size, content)

    def _want(self, places: int, name: str) -> list[int]:
        key = member_key(places, loose_form(name))
        rows = [row for row in self._spool.rows_wanting(key) if row not in self._done]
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
        is_kept = len(ready) < len(rows)
        try:
            check_size(size, MAX_CLIP_BYTES)
            blob: Blob | BadRow = (self._for_waiting if is_kept else self._for_ready).keep(content, size)
        except BadRow as fault:
            blob = fault
        for places, name in wanted:
            self.held[places][name] = blob
        yield from self._release(ready)
        for places, name in [] if is_kept else wanted:
            del self.held[places][name]
        self._for_ready.clear()
        if not self.waiting:
            self._for_waiting.clear()
            for members in self.held.values():
                members.clear()

    def _release(self, rows: list[int]) -> Iterator[list[int]]:
        for row in rows:
            del self.waiting[row]
        self._done.update(rows)
        if rows:
            yield rows
