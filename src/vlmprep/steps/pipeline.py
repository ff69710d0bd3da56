"""From drafts to samples: repair the text, repair the images, fit and decode, encode."""

from collections.abc import Iterable, Iterator
from itertools import chain

import xxhash

from vlmprep.commands.convert.draft import Draft, through
from vlmprep.core.conversation import TAG, largest_written
from vlmprep.core.problems import fitted_by
from vlmprep.core.sample import BadRow, Box, Reason, Reject, Repair, Sample, Video
from vlmprep.dataset.format.codec import encode_members
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.jobs.plan import Encoded
from vlmprep.media.decoder import Decoder
from vlmprep.media.image_repair import prepare_image, resize_image
from vlmprep.media.images import Depth
from vlmprep.models.counts.facts import SampleFacts, TextCounts
from vlmprep.models.target import Target, TargetSpec
from vlmprep.options.groups import RunOptions, SampleOptions
from vlmprep.sources.archives.spill import Spill
from vlmprep.sources.mapping.marks import bad_box
from vlmprep.steps.boxes import on_picture, spelled
from vlmprep.steps.clips import name_of
from vlmprep.steps.frames import Fitted, Framer
from vlmprep.steps.shapes import Fitter
from vlmprep.steps.text import repair_conversation

_MOVES_PIXELS = {Repair.EXIF_ORIENTATION_APPLIED, Repair.IMAGES_SHRUNK, Repair.FRAMES_SHRUNK}


class Stages:
    def __init__(
        self, out: OutputFolder, settings: SampleOptions, run: RunOptions, target: TargetSpec
    ) -> None:
        self.target = Target(target, keep_frames=True)
        self.spill, self._decoder = Spill(out.temporary_path), Decoder(run.decode_timeout)
        self._depth = Depth.PIXELS if settings.decode_images else Depth.ENDS
        self._counts_text = not settings.skip_token_counts
        self.fitter = Fitter(self.target, settings)
        self.framer = Framer(self.fitter, self._decoder, self.spill, settings, self._depth)

    def convert(self, drafts: Iterable[Draft | Reject]) -> Iterator[Encoded | Reject]:
        """One result for each draft, in order."""
        repaired = through(self.repair_images, through(self.repair_text, drafts))
        return through(self.encode, self.framer.framed(through(self.fill_boxes, repaired)))

    def close(self) -> None:
        self._decoder.close()
        self.spill.clear()

    def repair_text(self, draft: Draft) -> Draft:
        draft.repairs += repair_conversation(draft.row, self.target.prompts)
        return draft

    def repair_images(self, draft: Draft) -> Draft:
        for number, image in enumerate(draft.row.images):
            try:
                picture, repairs = prepare_image(
                    draft.store.image(image), self._depth, self.fitter.takes_image
                )
            except BadRow as fault:
                raise fault.about(image if isinstance(image, str) else f"image {number}") from None
            draft.pictures.append(picture)
            draft.repairs += repairs
        return draft

    def fill_boxes(self, draft: Draft) -> Draft:
        row = draft.row
        if not row.marked:
            return draft

        def placed(box: Box) -> Box:
            if not 0 <= box.image < len(row.images):
                raise bad_box(f"a box is on image {box.image}, counted from 0, of {len(row.images)}")
            return on_picture(box, draft.store.image(row.images[box.image]), draft.pictures[box.image])

        for name in (item for item in row.marked if isinstance(item, str)):
            if TAG.search(name) or self.target.prompts.control_tokens_in(name):
                raise BadRow(Reason.CONTROL_TOKEN, f"an object is called {name!r}, which holds a tag")
        row.marked = [placed(item) if isinstance(item, Box) else item for item in row.marked]
        if (form := self.target.family.boxes) is None:
            raise bad_box(
                f"{self.target.family.name} has no convention for boxes that vlmprep knows. Spell them out"
            )
        grids = [self.fitter.box_grid(picture.width, picture.height) for picture in draft.pictures]
        row.messages = spelled(row.messages, row.marked, grids, form)
        boxed = sorted({item.image for item in row.marked if isinstance(item, Box)})
        draft.box_grids = {number: grids[number] for number in boxed}
        draft.repairs.append(Repair.BOXES_FILLED)
        return draft

    def _has_stale_boxes(self, fitted: Fitted, repairs: list[str]) -> bool:
        """Whether the text seems to spell out boxes in pixels that the model does not get."""
        if fitted.row.marked or fitted.box_grids or not any(largest := largest_written(fitted.row.messages)):
            return False
        if not _MOVES_PIXELS.isdisjoint(repairs):
            return True
        scale = form.scale if (form := self.target.family.boxes) else None
        for width, height, _ in fitted.shape.images:
            fits = largest[0] <= width + 1 and largest[1] <= height + 1
            is_relative = scale and max(largest) <= scale < max(width, height)
            if fits and not is_relative and self.fitter.trained_size(width, height) != (width, height):
                return True
        return False

    def encode(self, fitted: Fitted) -> Encoded:
        shape = fitted.shape
        grids = {number: grid for number, grid in fitted.box_grids.items() if number < len(shape.images)}
        conversation = shape.conversation
        repairs = fitted.repairs + shape.repairs
        pictures = [
            picture if (picture.width, picture.height) == size[:2] else resize_image(picture, *size[:2])
            for picture, size in zip(fitted.pictures, shape.images, strict=False)
        ]
        videos = []
        for clip, span, choice, frames in zip(
            fitted.row.clips, fitted.spans, shape.videos, fitted.frames, strict=False
        ):
            duration, fps = round(span.end - span.start, 6), round(span.index.fps, 6)
            video = Video(frames, choice.timestamps, name_of(clip), span.start, duration, fps)
            if was := clip.stored:
                times = choice.timestamps if was.timestamps else None
                video = Video(frames, times, was.clip, was.start_seconds, was.duration, was.source_fps)
            videos.append(video)
            if span.index.padded:
                repairs.append(Repair.ASPECT_RATIO_PADDED)
            if span.index.hdr:
                repairs.append(Repair.HDR_NOT_TONE_MAPPED)
        if self._has_stale_boxes(fitted, repairs):
            repairs.append(Repair.PIXEL_BOXES_MAY_BE_STALE)
        repairs = list(dict.fromkeys(repairs))
        history = list(dict.fromkeys(fitted.earlier_repairs + repairs))
        sample = Sample(
            fitted.id,
            fitted.origin,
            conversation.messages,
            pictures,
            videos,
            conversation.tools,
            history,
            grids,
        )
        clips = [
            choice.facts() if video.timestamps else choice.facts()._replace(times_ms=None)
            for choice, video in zip(shape.videos, videos, strict=True)
        ]
        facts = SampleFacts(
            fitted.key, fitted.split, fitted.subset, "", shape.images, clips, fitted_by(history)
        )
        text = shape.counts or (conversation if self._counts_text else TextCounts())
        media = chain((picture.data for picture in fitted.pictures), map(b"".join, fitted.frames))
        links = [] if fitted.draw is None else [*fitted.links, *map(xxhash.xxh3_64_intdigest, media)]
        return Encoded(encode_members(sample), facts, text, repairs, fitted.draw, links)
