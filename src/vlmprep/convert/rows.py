"""Rows to samples or rejects. Neighbouring rows that share a clip decode it once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vlmprep.budget import Budget
from vlmprep.chat import Conversation
from vlmprep.convert.clips import Frames, name_of, open_frames
from vlmprep.convert.conversation import has_pixel_boxes, repair_conversation
from vlmprep.convert.fitting import Choice, Fitter, Shape, Span
from vlmprep.jobs.chunking import clip_draw
from vlmprep.jobs.settings import Settings
from vlmprep.jobs.spool import Entry, draw
from vlmprep.media.decoder import Decoder, FrameSpec
from vlmprep.media.image_repair import prepare_image, resize_image
from vlmprep.media.images import Depth
from vlmprep.sample import BadRow, Clip, Origin, Picture, Reject, Repair, Row, Sample, Video
from vlmprep.sources.media_store import MediaStore
from vlmprep.sources.places import MediaPlaces
from vlmprep.sources.reading import id_of
from vlmprep.sources.spill import Spill
from vlmprep.sources.survey import SourceFile
from vlmprep.tokens.facts import ImageFacts, SampleFacts, TextCounts, VideoFacts
from vlmprep.tokens.target import Target

# About 200 MB of JPEG. A clip with more rows than that is decoded again for the rest.
_MOST_PIXELS_HELD = 10**9
_MOST_ROWS_HELD = 4096
_MOVES_PIXELS = {Repair.EXIF_ORIENTATION_APPLIED, Repair.IMAGES_SHRUNK, Repair.FRAMES_SHRUNK}


class Converted(NamedTuple):
    sample: Sample
    facts: SampleFacts
    counts: TextCounts | None
    """None if its text is still to be counted."""


@dataclass
class _Draft:
    """A row on its way: its text and images are ready, and its frames are still to be decoded."""

    entry: Entry
    id: str | None = None
    row: Row = field(default_factory=lambda: Row([]))
    draws: list[int] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    shape: Shape = field(init=False)
    fault: BadRow | None = None

    def frames(self) -> Iterator[tuple[Clip, Choice]]:
        return zip(self.row.clips, [] if self.fault else self.shape.videos, strict=False)


def _specs(choice: Choice) -> list[FrameSpec]:
    return [FrameSpec(number, choice.width, choice.height) for number in choice.numbers]


class RowConverter:
    def __init__(
        self,
        files: list[SourceFile],
        places: list[MediaPlaces],
        settings: Settings,
        budget: Budget,
        target: Target,
        decoder: Decoder,
        spill: Spill,
    ) -> None:
        self._files, self._places, self._settings, self._target = files, places, settings, target
        self._decoder, self._spill = decoder, spill
        self.fitter = Fitter(target, budget, settings)
        self._depth = Depth.PIXELS if settings.decode_images else Depth.ENDS
        self._stores: dict[int, MediaStore] = {}
        self._open: dict[object, Frames | BadRow] = {}

    def store(self, places: int) -> MediaStore:
        if places not in self._stores:
            self._stores[places] = MediaStore(self._places[places], self._spill)
        return self._stores[places]

    def archives_read(self) -> set[str]:
        """Those since the last call. The indexes of the subsets that went unused are dropped."""
        self._stores = {places: store for places, store in self._stores.items() if store.archives_read}
        read = {path for store in self._stores.values() for path in store.archives_read}
        for store in self._stores.values():
            store.archives_read.clear()
        return read

    def convert(self, entries: Iterable[Entry]) -> Iterator[Converted | Reject]:
        """One result for each entry, in order."""
        batch: list[_Draft] = []
        pixels: dict[FrameSpec, int] = {}
        self._open.clear()
        for entry in entries:
            draft = self._read(entry)
            if batch and (draft.draws[:1] != batch[0].draws[:1] or not draft.draws):
                yield from self._finish(batch)
                batch, pixels = [], {}
                self._open.clear()
                self._spill.clear()
            elif len(batch) >= _MOST_ROWS_HELD or sum(pixels.values()) > _MOST_PIXELS_HELD:
                yield from self._finish(batch)
                batch, pixels = [], {}
            self._choose(draft)
            batch.append(draft)
            pixels |= {
                spec: spec.width * spec.height for _, choice in draft.frames() for spec in _specs(choice)
            }
        yield from self._finish(batch)
        self._open.clear()
        self._spill.clear()

    def _store_of(self, draft: _Draft) -> MediaStore:
        return self.store(self._files[draft.entry.file].places)

    def _read(self, entry: Entry) -> _Draft:
        draft = _Draft(entry)
        try:
            columns, store = entry.record.columns(), self._store_of(draft)
            draft.id = id_of(columns)
            draft.row = self._files[entry.file].reading.read(columns)
            draft.draws = [clip_draw(clip, store) for clip in draft.row.clips]
            draft.repairs = repair_conversation(draft.row, self._target.prompts)
            for number, image in enumerate(draft.row.images):
                try:
                    picture, repairs = prepare_image(store.image(image), self._depth, self.fitter.takes_image)
                except BadRow as fault:
                    raise fault.about(image if isinstance(image, str) else f"image {number}") from None
                draft.pictures.append(picture)
                draft.repairs += repairs
        except BadRow as fault:
            draft.fault = fault
        return draft

    def _key(self, draft: _Draft, clip: Clip) -> object:
        """The same for every spelling of one clip."""
        source = self._store_of(draft).path_of(clip.source) if isinstance(clip.source, str) else clip.source
        return self._files[draft.entry.file].places, source

    def _choose(self, draft: _Draft) -> None:
        """Open its clips, and choose its frames and sizes."""
        if draft.fault:
            return
        try:
            draft.spans = [self._span(draft, clip) for clip in draft.row.clips]
            images = [ImageFacts(picture.width, picture.height) for picture in draft.pictures]
            draft.shape = self.fitter.shape(
                Conversation(draft.row.messages, draft.row.tools), images, draft.spans
            )
        except BadRow as fault:
            draft.fault = fault

    def _span(self, draft: _Draft, clip: Clip) -> Span:
        key = self._key(draft, clip)
        try:
            if key not in self._open:
                self._open[key] = open_frames(clip, self._store_of(draft), self._decoder, self._settings)
        except BadRow as fault:
            self._open[key] = fault
        try:
            if isinstance(frames := self._open[key], BadRow):
                raise frames
            return Span.of(clip, frames.index)
        except BadRow as fault:
            raise fault.about(name_of(clip) or "its video") from None

    def _finish(self, batch: list[_Draft]) -> Iterator[Converted | Reject]:
        while (decoded := self._decode(batch)) is None:
            for draft in batch:
                self._choose(draft)
        for draft in batch:
            file = self._files[draft.entry.file]
            origin = Origin(file.name, draft.entry.row, draft.entry.record.line)
            try:
                if draft.fault:
                    raise draft.fault
                result: Converted | Reject = self._assemble(draft, file, origin, decoded)
            except BadRow as fault:
                result = Reject(draft.id, origin, fault.reason, fault.detail)
            yield result

    def _decode(self, batch: list[_Draft]) -> dict[object, dict[FrameSpec, bytes]] | None:
        """None if a clip proved broken, or other than its index said: its rows must then choose again."""
        wanted: dict[object, set[FrameSpec]] = defaultdict(set)
        for draft in batch:
            for clip, choice in draft.frames():
                wanted[self._key(draft, clip)].update(_specs(choice))
        decoded = {}
        for key, specs in reversed(wanted.items()):  # The clip opened last is still open in the decoder.
            frames = self._open[key]
            try:
                if isinstance(frames, BadRow) or (jpegs := frames.decode(specs)) is None:
                    return None
            except BadRow as fault:
                self._open[key] = fault
                return None
            decoded[key] = jpegs
        return decoded

    def _assemble(
        self, draft: _Draft, file: SourceFile, origin: Origin, decoded: dict[object, dict[FrameSpec, bytes]]
    ) -> Converted:
        shape, repairs = draft.shape, draft.repairs + draft.shape.repairs
        pictures = [
            picture
            if (picture.width, picture.height) == size[:2]
            else resize_image(picture, size.width, size.height)
            for picture, size in zip(draft.pictures, shape.images, strict=False)
        ]
        videos: list[Video] = []
        video_facts: list[VideoFacts] = []
        for (clip, choice), span in zip(draft.frames(), draft.spans, strict=False):
            frames = [decoded[self._key(draft, clip)][spec] for spec in _specs(choice)]
            duration, fps = round(span.end - span.start, 6), round(span.index.fps, 6)
            videos.append(Video(frames, choice.timestamps, name_of(clip), span.start, duration, fps))
            video_facts.append(choice.facts())
            repairs += [Repair.HDR_NOT_TONE_MAPPED] * span.index.hdr
        if repairs and not _MOVES_PIXELS.isdisjoint(repairs) and has_pixel_boxes(shape.conversation.messages):
            repairs.append(Repair.PIXEL_BOXES_MAY_BE_STALE)

        key, split = f"{file.key_prefix}__{origin.row:06}", draft.row.split or file.split
        if split == "train":
            lot = draft.entry.group or min(draft.draws, default=0) or draw(f"{file.label}__{origin.row:06}")
            split = "val" if lot / 2**64 < self._settings.validation_fraction else "train"
        counts = shape.counts or (TextCounts() if self._settings.skip_token_counts else None)
        messages, tools = shape.conversation.messages, shape.conversation.tools
        return Converted(
            Sample(key, draft.id, origin, messages, pictures, videos, tools, list(dict.fromkeys(repairs))),
            SampleFacts(key, split, file.subset, "", shape.images, video_facts),
            counts,
        )
