"""Fetching what will be read next, many requests at once, so that their delays overlap."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeVar

from vlmprep.storage.bucket import Object

Item = TypeVar("Item")
Result = TypeVar("Result")

_REQUESTS_AT_ONCE = 32
_WINDOW_BYTES = 32 * 2**20
_WINDOW_ITEMS = 256
_REQUEST_BYTES = 8 * 2**20
_GAP_BYTES = 4096


class Extent(NamedTuple):
    url: str
    offset: int
    size: int
    """It may reach past the object's end."""
    likely_size: int | None = None


class _Fetch(NamedTuple):
    offset: int
    size: int
    data: Future[bytes]


_Window = dict[str, list[_Fetch]]
_windows: list[_Window] = []


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS_AT_ONCE)


def started(function: Callable[..., Result], *arguments: object) -> Future[Result]:
    return _pool().submit(function, *arguments)


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, with some of the calls under way at once."""
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(_pool().submit(function, item))
        if len(waiting) >= _REQUESTS_AT_ONCE:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _start(extents: list[Extent]) -> _Window:
    """Neighbours in one object become one request."""
    spans: dict[str, list[list[int]]] = defaultdict(list)
    for url, offset, size, _ in sorted(extents, key=lambda extent: extent[:3]):
        last = spans[url][-1] if spans[url] else None
        if last and offset <= last[1] + _GAP_BYTES and offset + size - last[0] <= _REQUEST_BYTES:
            last[1] = max(last[1], offset + size)
        else:
            spans[url].append([offset, offset + min(size, _WINDOW_BYTES)])
    return {
        url: [_Fetch(at, end - at, _pool().submit(Object(url).read, at, end - at)) for at, end in own]
        for url, own in spans.items()
    }


def _batches(
    items: Iterable[Item], extents_of: Callable[[Item], Iterable[Extent]]
) -> Iterator[tuple[list[Item], list[Extent]]]:
    batch, extents, size = list[Item](), list[Extent](), 0
    for item in items:
        batch.append(item)
        for extent in extents_of(item):
            size += extent.likely_size or extent.size
            if extent.url and size < 2 * _WINDOW_BYTES:
                extents.append(extent)
        if size >= _WINDOW_BYTES or len(batch) >= _WINDOW_ITEMS:
            yield batch, extents
            batch, extents, size = [], [], 0
    yield batch, extents


def fetched_ahead(items: Iterable[Item], extents_of: Callable[[Item], Iterable[Extent]]) -> Iterator[Item]:
    """The same items. While a batch of them is used, the next one's extents are on their way.

    An extent without a URL only counts towards the batch's size.
    """
    own: list[_Window] = []
    earlier: list[Item] = []
    try:
        for batch, extents in chain(_batches(items, extents_of), [([], [])]):
            own.append(_start(extents))
            _windows.append(own[-1])
            yield from earlier
            earlier = batch
            if len(own) > 1:
                _drop(own.pop(0))
    finally:
        for window in own:
            _drop(window)


def _drop(window: _Window) -> None:
    _windows[:] = [each for each in _windows if each is not window]
    for fetch in chain.from_iterable(window.values()):
        fetch.data.cancel()


def _fetched(url: str, offset: int) -> tuple[_Fetch, bytes] | None:
    for fetches in (window[url] for window in _windows if url in window):
        place = bisect_right(fetches, offset, key=lambda fetch: fetch.offset) - 1
        # After a failure, the reader's own request tells what is wrong.
        if (
            place >= 0
            and offset < (fetch := fetches[place]).offset + fetch.size
            and not fetch.data.exception()
        ):
            return fetch, fetch.data.result()
    return None


def held(url: str, offset: int, size: int) -> bytes:
    """As much of the start of that range as has been fetched ahead."""
    if (found := _fetched(url, offset)) is None:
        return b""
    start = offset - found[0].offset
    return found[1][start : start + size]


def held_size(url: str) -> int | None:
    """The object's size, if all of it has been fetched ahead."""
    found = _fetched(url, 0)
    return len(found[1]) if found and len(found[1]) < found[0].size else None
