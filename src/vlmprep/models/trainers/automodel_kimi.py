"""NeMo Automodel's `kimi_k25_vl_collate_fn`, with the Hub processor that it was written for."""

from typing import ClassVar

import numpy as np

from vlmprep.core.problem_sets import ProblemSets, flag_where
from vlmprep.core.problems import Problem, Verdict
from vlmprep.models.counts.costs import Prices
from vlmprep.models.counts.facts import Media
from vlmprep.models.releases import Release
from vlmprep.models.trainers.rules import UNCOLLATABLE, UNREADABLE, Rules, Stop, raising
from vlmprep.options.budget import Budget


class AutomodelKimi(Rules):
    name = "automodel-kimi"
    trainer = "NeMo Automodel 0.7.0"
    package = "nemo_automodel"
    implementation = "nemo_automodel.components.datasets.vlm.collate_fns:kimi_k25_vl_collate_fn"
    transformers = Release(5, 18)
    limits = ("seq_length",)
    pads_to_multiple_of = None
    lenient: ClassVar = {
        Problem.ANSWER_BEYOND_LENGTH: Verdict.CORRUPTED,
        Problem.NO_ANSWER: Verdict.CORRUPTED,
    }

    def price_images(self, images: Media, budget: Budget) -> Prices:
        tokens = self.family.image_tokens(images["width"], images["height"])
        return Prices(tokens, ProblemSets.none(len(tokens)))

    def price_videos(self, videos: Media, budget: Budget) -> Prices:
        nothing = np.zeros_like(videos["frames"])
        return Prices(
            nothing,
            flag_where(nothing == 0, Problem.VIDEO_IGNORED),
            markup=1 - self._count_text(self.family.chat.video_opening),
        )

    def stops(self, budget: Budget) -> list[Stop]:
        return raising(*UNREADABLE, *(problem for problem in UNCOLLATABLE if problem not in self.lenient))
