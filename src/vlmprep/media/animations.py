"""Animated WebP, PNG and AVIF as clips. FFmpeg reads only the first picture of some of them."""

import re
from collections.abc import Collection
from itertools import accumulate

import xxhash
from PIL import ImageSequence

from vlmprep.media.clip_index import ClipIndex
from vlmprep.media.decoder import FrameSpec
from vlmprep.media.image_repair import as_shown, letterboxed_jpeg
from vlmprep.media.images import opened

_PICTURE = re.compile(
    rb"\x89PNG|RIFF....WEBP|....ftyp(avi[fs]|hei[cx]|mif1)|\xff\xd8\xff|BM|II\*\0|MM\0\*", re.DOTALL
)
_UNSTATED_MILLISECONDS = 100  # What browsers take.


def is_picture(head: bytes) -> bool:
    """Whether a file's first bytes are those of an image, still or animated, other than a GIF."""
    return bool(_PICTURE.match(head))


def is_animated(data: bytes) -> bool:
    with opened(data) as image:
        return image.format != "MPO" and bool(getattr(image, "is_animated", False))


class Animation:
    def __init__(self, data: bytes, quality: int) -> None:
        self._data, self._quality, self.digest = data, quality, xxhash.xxh3_64_intdigest(data)
        with opened(data) as image:
            # An animated PNG may start with a picture that only stands in for it.
            self._first = int(bool(image.info.get("default_image")))
            milliseconds = []
            for frame in ImageSequence.Iterator(image):
                frame.load()  # A WebP tells a frame's duration only then.
                milliseconds.append(frame.info.get("duration") or _UNSTATED_MILLISECONDS)
            *times, duration = (time / 1000 for time in accumulate(milliseconds[self._first :], initial=0))
            self.index = ClipIndex(times, duration, *as_shown(image, data).size)

    def decode(self, specs: Collection[FrameSpec]) -> dict[FrameSpec, bytes]:
        frames = {}
        with opened(self._data) as image:
            for spec in sorted(specs):
                image.seek(self._first + spec.number)
                frames[spec] = letterboxed_jpeg(as_shown(image, self._data), *spec[1:], self._quality)
        return frames
