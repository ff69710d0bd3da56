"""--dedupe. Only samples with the same text can be copies, so only those have their pictures read."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from vlmprep.commands.curate.gallery import Gallery
from vlmprep.core.arrays import Ints
from vlmprep.core.conversation import TAG, plain_content, text_of
from vlmprep.core.rejects import BadRow
from vlmprep.core.sample import SPLITS
from vlmprep.dataset.contents import Contents
from vlmprep.dataset.fetching import Place, SampleFetcher, evenly, in_batches
from vlmprep.media.likeness import are_alike, sketch

_BATCH = 500


def find_duplicates(
    fetcher: SampleFetcher, table: pa.Table, rows: Ints, near: bool, workers: int | None
) -> Iterator[tuple[int, int]]:
    """Each copy among `rows`, with the one that stays: the held-out one, else the first."""
    if not len(rows):
        return
    texts = np.concatenate(
        list(in_batches(partial(_text_hashes, fetcher, near), table, evenly(rows), workers))
    )
    _, group, sizes = np.unique(texts, return_inverse=True, return_counts=True)
    shared = (sizes[group] > 1) & (texts != 0)
    rows, texts = rows[shared], texts[shared]
    held_out = pc.index_in(table["split"].take(rows), pa.array(SPLITS)).to_numpy()
    order = np.lexsort((rows, -held_out, texts))
    rows, texts = rows[order], texts[order]
    starts = np.flatnonzero(texts[1:] != texts[:-1]) + 1
    cuts = starts[np.diff(starts // _BATCH, prepend=0) > 0]
    batches = np.split(rows, cuts) if len(rows) else []
    for batch, pairs in zip(
        batches, in_batches(partial(_copies, fetcher, near), table, batches, workers), strict=True
    ):
        yield from ((int(batch[copy]), int(batch[original])) for copy, original in pairs)


def _text_hash(contents: Contents, near: bool) -> int:
    """0 for a conversation that can't be read."""

    def form(content: Any) -> Any:
        return " ".join(TAG.sub("", text_of(content)).split()) if near else plain_content(content)

    if not (conversation := contents.conversation):
        return 0
    turns = [sorted((turn | {"content": form(turn["content"])}).items()) for turn in conversation.messages]
    return xxhash.xxh3_64_intdigest(ascii((turns, conversation.tools)).encode())


def _text_hashes(fetcher: SampleFetcher, near: bool, places: list[Place]) -> Any:
    return np.array([_text_hash(fetcher.text(place), near) for place in fetcher.ahead(places)], np.uint64)


def _pictures(contents: Contents) -> list[bytes]:
    """Its images, and the first, middle and last frame of each clip."""
    clips = (frames for frames in contents.videos if frames)
    return contents.imgs + [frames[at] for frames in clips for at in (0, len(frames) // 2, -1)]


def _copies(fetcher: SampleFetcher, near: bool, places: list[Place]) -> list[tuple[int, int]]:
    """`places` come in groups of one text. Each copy and its original, by position."""
    pairs, text = [], None
    with tempfile.TemporaryDirectory() as scratch:
        for number, place in enumerate(fetcher.ahead(places)):
            contents = fetcher.contents(place)
            if text != (text := _text_hash(contents, near)):
                seen, similar = dict[bytes, int](), _Similar(fetcher, Path(scratch, "sketches"))
            if contents.problems:
                continue
            media = [contents.imgs, *contents.videos]
            digest = xxhash.xxh3_128_digest(
                repr([list(map(xxhash.xxh3_128_digest, each)) for each in media]).encode()
            )
            if digest not in seen:
                seen[digest] = similar.original_of(number, place, contents) if near and any(media) else number
            if seen[digest] != number:
                pairs.append((number, seen[digest]))
    return pairs


class _Similar:
    """The samples of one text that are no copies, by all of their pictures."""

    def __init__(self, fetcher: SampleFetcher, scratch: Path) -> None:
        scratch.unlink(missing_ok=True)
        self._fetcher, self._gallery = fetcher, Gallery(scratch)
        self._owners: list[tuple[int, Place]] = []

    def original_of(self, number: int, place: Place, contents: Contents) -> int:
        try:
            own = list(map(sketch, _pictures(contents)))
        except BadRow:
            return number
        # Samples may share their first picture, or their last, with very many others.
        for picture in own[:1] + own[1:][-1:]:
            for earlier, where in dict.fromkeys(self._owners[row] for row in self._gallery.like(picture)):
                if self._is_copy(contents, own, where):
                    return earlier
        for picture in own[:1] + own[1:][-1:]:
            self._gallery.add(picture)
            self._owners.append((number, place))
        return number

    def _is_copy(self, contents: Contents, own: list[np.void], place: Place) -> bool:
        other = self._fetcher.contents(place)
        if [len(contents.imgs), *map(len, contents.videos)] != [len(other.imgs), *map(len, other.videos)]:
            return False
        return len(own) == 1 or all(map(are_alike, own, map(sketch, _pictures(other))))
