"""Fitting rows to the budget, and decoding their frames. Neighbours that share a clip decode it once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from vlmprep.commands.convert.draft import Draft, through
from vlmprep.core.conversation import Conversation
from vlmprep.core.sample import BadRow, Clip, Reject
from vlmprep.media.decoder import Decoder, FrameSpec
from vlmprep.media.image_repair import padded_size
from vlmprep.media.images import Depth
from vlmprep.models.counts.facts import ImageFacts
from vlmprep.options.groups import FrameOptions
from vlmprep.sources.archives.spill import Spill
from vlmprep.steps.clips import OpenFrames, PaddedFrames, name_of, open_frames
from vlmprep.steps.shapes import Fitter, Shape, Span

# About 200 MB of JPEG. A clip with more rows than that is decoded again for the rest.
_MOST_PIXELS_HELD = 10**9
_MOST_ROWS_HELD = 4096


@dataclass(kw_only=True)
class Fitted(Draft):
    spans: list[Span]
    shape: Shape
    frames: list[list[bytes]] = field(default_factory=list)
    """Of each video, once they are decoded."""

    def wanted(self) -> Iterator[tuple[object, list[FrameSpec]]]:
        for clip, choice in zip(self.row.clips, self.shape.videos, strict=False):
            yield _identity(self, clip), [FrameSpec(n, choice.width, choice.height) for n in choice.numbers]


def _identity(draft: Draft, clip: Clip) -> object:
    """The same for every spelling of one clip."""
    source = draft.store.path_of(clip.source) if isinstance(clip.source, str) else clip.source
    return draft.store, source, clip.fps, clip.unclear_fps, clip.stored


class Framer:
    def __init__(
        self, fitter: Fitter, decoder: Decoder, spill: Spill, options: FrameOptions, depth: Depth
    ) -> None:
        self._fitter, self._decoder, self._spill = fitter, decoder, spill
        self._options, self._depth = options, depth
        self._open: dict[object, OpenFrames | BadRow] = {}

    def framed(self, items: Iterable[Draft | Reject]) -> Iterator[Fitted | Reject]:
        batch: list[Fitted | Reject] = []
        pixels: dict[FrameSpec, int] = {}
        clip = None
        for item in items:
            moves_on = clip is None or (isinstance(item, Draft) and item.first_clip != clip)
            if moves_on or len(batch) >= _MOST_ROWS_HELD or sum(pixels.values()) > _MOST_PIXELS_HELD:
                yield from self._decoded(batch)
                batch, pixels = [], {}
            if moves_on:
                self._close_clips()
                clip = item.first_clip if isinstance(item, Draft) else None
            batch += through(self.fit, [item])
            if clip and isinstance(fitted := batch[-1], Fitted):
                pixels |= {spec: spec.width * spec.height for _, specs in fitted.wanted() for spec in specs}
        yield from self._decoded(batch)
        self._close_clips()

    def _close_clips(self) -> None:
        self._open.clear()
        self._spill.clear()

    def fit(self, draft: Draft) -> Fitted:
        """Open its clips, and choose its frames and sizes."""
        spans = [self._span(draft, clip) for clip in draft.row.clips]
        images = [
            ImageFacts(picture.width, picture.height).with_boxes(draft.box_grids.get(number))
            for number, picture in enumerate(draft.pictures)
        ]
        shape = self._fitter.shape(Conversation(draft.row.messages, draft.row.tools), images, spans)
        known: dict[str, Any] = vars(draft) | {"spans": spans, "shape": shape}
        return Fitted(**known)

    def _span(self, draft: Draft, clip: Clip) -> Span:
        if (key := _identity(draft, clip)) not in self._open:
            try:
                opened = open_frames(clip, draft.store, self._decoder, self._options, self._depth)
                size = opened.index.width, opened.index.height
                if padded_size(*size) != size and not self._fitter.takes_clip(opened.index):
                    opened = PaddedFrames(opened, self._options.jpeg_quality)
                self._open[key] = opened
            except BadRow as fault:
                self._open[key] = fault
        try:
            if isinstance(frames := self._open[key], BadRow):
                raise frames
            return Span.of(clip, frames.index)
        except BadRow as fault:
            raise fault.about(name_of(clip) or "its video") from None

    def _decoded(self, batch: list[Fitted | Reject]) -> list[Fitted | Reject]:
        while not self._decode([item for item in batch if isinstance(item, Fitted)]):
            batch = list(through(self.fit, batch))
        return batch

    def _decode(self, rows: list[Fitted]) -> bool:
        """False if a clip proved broken, or other than its index said: its rows must then choose again."""
        wanted: dict[object, set[FrameSpec]] = defaultdict(set)
        for key, specs in (pair for row in rows for pair in row.wanted()):
            wanted[key].update(specs)
        decoded = {}
        for key in reversed(wanted):  # The clip opened last is still open in the decoder.
            frames = self._open[key]
            try:
                if isinstance(frames, BadRow) or (jpegs := frames.decode(wanted[key])) is None:
                    return False
            except BadRow as fault:
                self._open[key] = fault
                return False
            decoded[key] = jpegs
        for row in rows:
            row.frames = [[decoded[key][spec] for spec in specs] for key, specs in row.wanted()]
        return True
