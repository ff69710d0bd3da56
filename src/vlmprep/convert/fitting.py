"""Choosing the sizes and frames that a sample is stored with, so that it fits the budget. No pixels here."""

import math
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from vlmprep.budget import Budget
from vlmprep.chat import Conversation
from vlmprep.media.clip_index import ClipIndex
from vlmprep.media.frame_choice import choose_frames, size_within
from vlmprep.options.groups import SampleOptions
from vlmprep.problems import Problem, Verdict, problems_in
from vlmprep.sample import BadRow, Clip, Reason, Repair
from vlmprep.tokens.costs import Costs
from vlmprep.tokens.facts import (
    ImageFacts,
    Media,
    SampleFacts,
    Samples,
    TextCounts,
    VideoFacts,
    facts_table,
    pack_times,
)
from vlmprep.tokens.target import Target
from vlmprep.tokens.thinning import frames_to_train_on

# Bridge scales a smaller frame up to this again, so below it there is only detail to lose.
_SMALLEST_FRAME_PIXELS = 128 * 28 * 28
_STEP = 0.93
_TOO_COSTLY = (
    Problem.TOO_MANY_VISUAL_TOKENS.bit
    | Problem.TOO_LONG_TO_PACK.bit
    | Problem.TEXT_CUT.bit
    | Problem.MEDIA_CUT.bit
)


@dataclass(frozen=True)
class Span:
    """The part of a clip that a row is about."""

    index: ClipIndex
    start: float
    end: float

    @classmethod
    def of(cls, clip: Clip, index: ClipIndex) -> "Span":
        start = clip.start_seconds or 0.0
        end = index.duration if clip.end_seconds is None else min(clip.end_seconds, index.duration)
        if start >= end:
            asked = f"{start:g} s to {'the end' if clip.end_seconds is None else f'{clip.end_seconds:g} s'}"
            raise BadRow(Reason.BAD_TIME_RANGE, f"{asked} is no part of a clip of {index.duration:.3f} s")
        return cls(index, start, end)


class Choice(NamedTuple):
    """The frames that are stored of one clip."""

    numbers: list[int]
    timestamps: list[float]
    width: int
    height: int

    def facts(self) -> VideoFacts:
        return VideoFacts(
            self.width, self.height, len(self.numbers), len(self.numbers), pack_times(self.timestamps)
        )


@dataclass(frozen=True)
class Shape:
    """A sample as it would be stored."""

    conversation: Conversation
    images: list[ImageFacts]
    videos: list[Choice]
    repairs: list[Repair] = field(default_factory=list)
    counts: TextCounts | None = None


class _Caps(NamedTuple):
    image_pixels: float
    frame_pixels: float
    frames: int | None


def _ladder(largest: float, smallest: float) -> list[float]:
    steps = int(np.log(smallest / largest) / np.log(_STEP)) + 1 if largest > smallest else 0
    return [largest * _STEP**step for step in range(steps)] + [min(smallest, largest)]


class Fitter:
    def __init__(self, target: Target, settings: SampleOptions) -> None:
        self._target, self._settings = target, settings
        self._budget = target.applicable(Budget.among(vars(settings)))
        self._frame_cap = cache(self._default_frame_cap)
        self.trained_size, self.box_grid = (
            lru_cache(4096)(self._trained_size),
            lru_cache(4096)(self._box_grid),
        )

    def shape(self, conversation: Conversation, images: list[ImageFacts], spans: list[Span]) -> Shape:
        """Raises BadRow for a sample that `--over-budget` says to leave out."""
        mode = self._settings.over_budget
        if mode == "keep" and not spans:
            return Shape(conversation, images, [])
        shape, fits = self._fit_media(conversation, images, spans)
        ends = [at + 1 for at, turn in enumerate(conversation.messages) if turn["role"] == "assistant"]
        for end in reversed(ends if mode == "fit" and not fits else []):
            messages = conversation.messages[:end]
            kept_images, kept_videos = (
                sum(turn["content"].count(tag) for turn in messages) for tag in ("<image>", "<video>")
            )
            # A question about no picture would be another sample, not this one saved.
            if end == len(conversation.messages) or ((images or spans) and not kept_images + kept_videos):
                continue
            shorter, fits = self._fit_media(
                replace(conversation, messages=messages), images[:kept_images], spans[:kept_videos]
            )
            if fits:
                shape = replace(shorter, repairs=[*shorter.repairs, Repair.TURNS_REMOVED])
                break
        if mode != "keep":
            self._require_whole(shape)
        return shape

    def _require_whole(self, shape: Shape) -> None:
        costs, rules = self._costs([shape]), self._target.rules
        outcome = rules.judge(costs, self._budget)
        if (verdict := Verdict(outcome.verdict[0])) is not Verdict.OK:
            causes = [p.code for p in problems_in(int(outcome.problems[0])) if p.verdict is not Verdict.OK]
            counts = f"{costs.images[0]} images, {costs.visual[0]} visual tokens, {costs.length[0]} in all"
            raise BadRow(Reason.OVER_BUDGET, f"it would be {verdict.label}: {', '.join(causes)} ({counts})")

    def _fit_media(
        self, conversation: Conversation, images: list[ImageFacts], spans: list[Span]
    ) -> tuple[Shape, bool]:
        """Smaller images if allowed, then smaller frames, then fewer. The smallest shape if none fits."""
        budget, patch = self._budget, self._target.family.temporal_patch
        counts = (
            None if self._target.counts_include_media else self._target.prompts.count(conversation, [], [])
        )
        choose = cache(lambda span, frames: self._choose(spans[span], frames))

        def build(caps: _Caps) -> Shape:
            videos = [
                Choice(*choose(number, caps.frames), *self._frame_size(span.index, caps.frame_pixels))
                for number, span in enumerate(spans)
            ]
            sizes = [
                ImageFacts(*size_within(image.width, image.height, caps.image_pixels)) for image in images
            ]
            return Shape(conversation, sizes, videos, counts=counts)

        def best(candidates: list[_Caps]) -> tuple[_Caps, bool]:
            costs = self._costs([build(caps) for caps in candidates])
            fitting = np.flatnonzero(self._target.rules.overruns(costs, budget) & _TOO_COSTLY == 0)
            return candidates[int(fitting[0] if len(fitting) else costs.length.argmin())], bool(len(fitting))

        caps, fits = best([_Caps(np.inf, np.inf, budget.max_num_frames)])
        whole = build(caps)
        can_shrink = self._target.family.size_sets_cost
        if not fits and images and can_shrink and self._settings.over_budget == "fit":
            largest = min(max(image.width * image.height for image in images), budget.max_pixels or np.inf)
            # Rounding to even sides takes off a little, and the result is to stay above min_pixels.
            ladder = _ladder(largest, 1.01 * (budget.min_pixels or _SMALLEST_FRAME_PIXELS))
            caps, fits = best([caps, *(caps._replace(image_pixels=pixels) for pixels in ladder)])
        if not fits and spans:
            largest = max(video.width * video.height for video in whole.videos)
            ladder = _ladder(largest, _SMALLEST_FRAME_PIXELS if can_shrink else largest)
            caps, fits = best([caps._replace(frame_pixels=pixels) for pixels in ladder])
            if not fits:
                most = max(len(video.numbers) for video in whole.videos)
                fewer = sorted(
                    {int(n) // patch * patch for n in np.linspace(patch, max(most, patch), 64)}, reverse=True
                )
                caps, fits = best(
                    [caps, *(caps._replace(frames=frames) for frames in fewer if frames < most)]
                )
                caps, fits = best([caps._replace(frame_pixels=pixels) for pixels in ladder])

        shape = build(caps)
        pairs = list(zip(shape.videos, whole.videos, strict=True))
        changes = {
            Repair.IMAGES_SHRUNK: shape.images != whole.images,
            Repair.FRAMES_SHRUNK: any(now[2:] != was[2:] for now, was in pairs),
            Repair.FRAMES_THINNED: any(len(now.numbers) < len(was.numbers) for now, was in pairs),
        }
        too_many = "max_num_images" in self._target.rules.limits and len(images) > (
            budget.max_num_images or np.inf
        )
        return replace(
            shape, repairs=[repair for repair, made in changes.items() if made]
        ), fits and not too_many

    def _choose(self, span: Span, most: int | None) -> tuple[list[int], list[float]]:
        times, patch = span.index.times, self._target.family.temporal_patch
        if span.index.chosen:
            # Only a clearly lower rate thins them, since a clip's ends add a frame or two.
            at_rate = math.ceil(span.index.duration * self._settings.fps)
            most = min(most or len(times), at_rate if len(times) > 1.25 * at_rate + patch else len(times))
            is_whole = span.index.frozen and len(times) >= patch
            numbers = list(range(len(times))) if is_whole else frames_to_train_on(len(times), most, patch)
            return numbers, [times[number] for number in numbers]
        numbers = choose_frames(times, span.start, span.end, self._settings.fps, most, patch)
        return numbers, [round(max(times[number] - span.start, 0), 6) for number in numbers]

    def _frame_size(self, index: ClipIndex, pixels: float) -> tuple[int, int]:
        if index.frozen:
            return index.width, index.height
        cap = self._settings.max_frame_pixels or self._frame_cap(index.width, index.height)
        return size_within(index.width, index.height, min(cap, pixels))

    def _default_frame_cap(self, width: int, height: int) -> int:
        """For a frame above the family's bound, the pixels that the model ends up with."""
        family = self._target.family
        if width * height <= family.frame_pixels or not family.own_encoder:
            return family.frame_pixels
        clip = Choice([0] * family.temporal_patch, [0] * family.temporal_patch, width, height)
        tokens = self._costs([Shape(Conversation([]), [], [clip], counts=TextCounts(video_tags=1))]).visual[0]
        return min(int(tokens) * family.patch_pixels or family.frame_pixels, family.frame_pixels)

    def _costs(self, shapes: list[Shape]) -> Costs:
        facts = [SampleFacts("", "", "", "", s.images, [video.facts() for video in s.videos]) for s in shapes]
        counts = [
            shape.counts
            or self._target.prompts.count(shape.conversation, list(sample.images), list(sample.videos))
            for shape, sample in zip(shapes, facts, strict=True)
        ]
        return self._target.rules.costs(Samples(facts_table(facts, counts)), self._budget)

    def _one_image(self, width: int, height: int) -> Media:
        facts = SampleFacts("", "", "", "", [ImageFacts(width, height)], [])
        return Media(facts_table([facts], [TextCounts()])["images"])

    def _trained_size(self, width: int, height: int) -> tuple[int, int]:
        widths, heights = self._target.rules.image_sizes(self._one_image(width, height), self._budget)
        return int(widths[0]), int(heights[0])

    def _box_grid(self, width: int, height: int) -> tuple[int, int]:
        widths, heights = self._target.rules.box_grids(self._one_image(width, height), self._budget)
        return int(widths[0]), int(heights[0])

    def takes_image(self, width: int, height: int) -> bool:
        """Whether the trainer can resize an image of this shape."""
        shape = Shape(Conversation([]), [ImageFacts(width, height)], [], counts=TextCounts(image_tags=1))
        return not self._costs([shape]).problems[0] & Problem.EXTREME_ASPECT_RATIO.bit

    def takes_clip(self, index: ClipIndex) -> bool:
        zeros = [0] * max(self._target.family.temporal_patch, 2)
        clip = Choice(zeros, list(zeros), *self._frame_size(index, np.inf))
        shape = Shape(Conversation([]), [], [clip], counts=TextCounts(video_tags=1))
        return not self._costs([shape]).problems[0] & Problem.EXTREME_ASPECT_RATIO.bit

    def most_frame_pixels(self) -> int:
        """The pixels of all a clip's frames, if it is long and large."""
        family, budget = self._target.family, self._budget
        unfitted = (budget.max_num_frames or 600) * (self._settings.max_frame_pixels or family.frame_pixels)
        return min(unfitted, (budget.seq_length or unfitted) * family.patch_pixels * family.temporal_patch)
