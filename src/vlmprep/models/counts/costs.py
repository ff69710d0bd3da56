"""From the price of each image and video to the token counts of each sample."""

from dataclasses import dataclass

import numpy as np

from vlmprep.core.arrays import Ints
from vlmprep.core.problem_sets import ProblemSets, flag_where
from vlmprep.core.problems import Problem
from vlmprep.models.counts.facts import Samples


@dataclass(frozen=True)
class Prices:
    """What each distinct image, or video, costs under one encoder."""

    tokens: Ints
    problems: ProblemSets
    markup: Ints | int = 0
    """Tokens that the placeholder's expansion has besides `tokens`."""
    checked_tokens: Ints | None = None
    """Set where the encoder's budget check has a count of its own, which covers untagged items too."""
    checked_problems: ProblemSets | None = None
    supervised: Ints | None = None
    """The tokens of its expansion that are trained on."""


@dataclass(frozen=True)
class Costs:
    """Each sample's counts as collated, before truncation. They don't depend on `seq_length`."""

    visual: Ints
    checked_visual: Ints
    length: Ints
    supervised: Ints
    first_answer: Ints
    media_end: Ints
    images: Ints
    frames: Ints
    problems: ProblemSets


def add_up(samples: Samples, image_prices: Prices, video_prices: Prices) -> Costs:
    visual = samples["processor_visual"].astype(np.int64)
    checked, growth, early_growth = np.zeros((3, len(samples)), np.int64)
    check_problems = ProblemSets.none(len(samples))
    supervised = samples["supervised"]
    problems = samples.problems
    for kind, media, prices in (
        ("image", samples.images, image_prices),
        ("video", samples.videos, video_prices),
    ):
        tags = samples[f"{kind}_tags"]
        problems |= flag_where(tags > media.count, Problem.MORE_TAGS_THAN_MEDIA)
        problems |= flag_where(tags < media.count, Problem.UNUSED_MEDIA)
        if not len(prices.tokens):
            continue
        shown = media.totals(prices.tokens, tags)[0]
        grown, early = media.totals(
            prices.tokens + prices.markup - 1, tags, samples[f"{kind}s_before_answer"]
        )
        visual += shown
        growth += grown
        early_growth += early
        problems |= media.union(prices.problems, tags)
        if prices.checked_tokens is None or prices.checked_problems is None:
            checked += shown
        else:
            checked += media.total(prices.checked_tokens)
            check_problems |= media.union(prices.checked_problems, media.count)
        if prices.supervised is not None:
            supervised = supervised + media.totals(prices.supervised, tags)[0]
    return Costs(
        visual=visual,
        checked_visual=np.where(check_problems.has(), 0, checked),  # A check that raises skips nothing.
        length=samples["text_length"] + growth,
        supervised=supervised,
        first_answer=samples["first_answer"] + early_growth,
        media_end=samples["media_end"] + growth,
        images=samples.images.count,
        frames=samples.videos.total(samples.videos["frames"]),
        problems=problems | check_problems,
    )
