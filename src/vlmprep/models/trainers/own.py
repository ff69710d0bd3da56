"""The encoders of `vlmprep.training`."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from vlmprep.core.problem_sets import ProblemSets, flag_where
from vlmprep.core.problems import Problem
from vlmprep.models.counts.costs import Costs, Prices
from vlmprep.models.counts.facts import Media, unpack_times
from vlmprep.models.counts.thinning import UNSTATED_FPS, frames_to_train_on
from vlmprep.models.trainers.own_prompts import OwnPrompts
from vlmprep.models.trainers.rules import (
    UNCOLLATABLE,
    UNREADABLE,
    Rules,
    Stop,
    exceeds,
    raising,
    skipping,
    video_problems,
)
from vlmprep.options.budget import Budget
from vlmprep.version import __version__

_frames_to_train_on = lru_cache(maxsize=1024)(frames_to_train_on)


class OwnEncoder(Rules):
    name = "vlmprep"
    trainer = f"vlmprep {__version__}"
    bridge_config = "vlmprep.training.QwenVLEncoderConfig"
    prompts = OwnPrompts
    limits = tuple(Budget.__dataclass_fields__)
    fits_samples = True
    unaffected_by = (
        Problem.MASKED_ANSWER_TRAINED,
        Problem.MEDIA_MOVED,
        Problem.EXIF_ROTATION,
        Problem.TRANSPARENCY,
        Problem.SIXTEEN_BIT,
    )

    def price_images(self, images: Media, budget: Budget) -> Prices:
        size = images["width"], images["height"]
        tokens = self.family.image_tokens(*size, budget.min_pixels, budget.max_pixels)
        if (small := images.fields.get("stays_small")) is not None and small.any():
            tokens = np.where(small, self.family.image_tokens(*size, None, budget.max_pixels), tokens)
        return Prices(tokens, flag_where(tokens == 0, Problem.EXTREME_ASPECT_RATIO))

    def frame_times(self, frames: int, times_ms: bytes | None, budget: Budget) -> list[float]:
        seconds = unpack_times(times_ms) if times_ms else [index / UNSTATED_FPS for index in range(frames)]
        return [
            seconds[index]
            for index in _frames_to_train_on(frames, budget.max_num_frames, self.family.temporal_patch)
        ]

    @cached_property
    def _timed(self) -> Callable[[int, bytes | None, Budget], tuple[int, int]]:
        """The frames that the model gets of a clip, and the tokens of their markup."""

        @lru_cache(maxsize=100_000)
        def timed(frames: int, times_ms: bytes | None, budget: Budget) -> tuple[int, int]:
            seconds = self.frame_times(frames, times_ms, budget)
            return len(seconds), self.markup_tokens(seconds)

        return timed

    def price_videos(self, videos: Media, budget: Budget) -> Prices:
        stored = videos["frames"]
        clips = [self._timed(*clip, budget) for clip in zip(stored.tolist(), videos.times_ms, strict=True)]
        frames, markup = np.array(clips, np.int64).reshape(-1, 2).T
        tokens = self.family.video_tokens(frames, videos["width"], videos["height"])
        thinned = exceeds(stored, budget.max_num_frames, Problem.FRAMES_THINNED)
        return Prices(tokens, video_problems(videos, stored, tokens) | thinned, markup)

    def overruns(self, costs: Costs, budget: Budget) -> ProblemSets:
        return (
            exceeds(costs.images, budget.max_num_images, Problem.TOO_MANY_IMAGES)
            | exceeds(costs.visual, budget.max_visual_tokens, Problem.TOO_MANY_VISUAL_TOKENS)
            | exceeds(costs.first_answer + 1, budget.seq_length, Problem.ANSWER_BEYOND_LENGTH)
            | exceeds(costs.length, budget.seq_length, Problem.TEXT_CUT)
        )

    def stops(self, budget: Budget) -> list[Stop]:
        return (
            raising(*UNREADABLE, Problem.DAMAGED_IMAGE, Problem.UNKNOWN_ROLE, *UNCOLLATABLE)
            + raising(Problem.CONTROL_TOKEN, Problem.UNUSED_MEDIA, Problem.MEDIA_IN_ANSWER)
            + skipping(Problem.TOO_MANY_IMAGES, Problem.TOO_MANY_VISUAL_TOKENS, Problem.ANSWER_BEYOND_LENGTH)
        )
