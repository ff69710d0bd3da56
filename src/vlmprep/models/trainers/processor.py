"""A processor of another family, whose output is cut at `seq_length`."""

import numpy as np

from vlmprep.core.problem_sets import ProblemSets
from vlmprep.core.problems import Problem
from vlmprep.models.counts.costs import Prices
from vlmprep.models.counts.facts import Media
from vlmprep.models.trainers.rules import UNCOLLATABLE, UNREADABLE, Rules, Stop, raising
from vlmprep.options.budget import Budget


class BareProcessor(Rules):
    name = "processor"
    trainer = "the processor alone, with no trainer's own rules"
    limits = ("seq_length",)

    def price_images(self, images: Media, budget: Budget) -> Prices:
        # The text counts hold all of an item's tokens but its placeholder.
        return Prices(np.ones_like(images["width"]), ProblemSets.none(len(images["width"])))

    def price_videos(self, videos: Media, budget: Budget) -> Prices:
        return self.price_images(videos, budget)

    def stops(self, budget: Budget) -> list[Stop]:
        return raising(*UNREADABLE, *UNCOLLATABLE, Problem.ANSWER_BEYOND_LENGTH)
