"""One sample's counts, problems and prompt."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from vlmprep.dataset.contents import Contents, measure
from vlmprep.dataset.judged import Judged
from vlmprep.dataset.setup import Setup
from vlmprep.dataset.shelf import id_in
from vlmprep.media.images import Depth
from vlmprep.problems import problems_in
from vlmprep.show.finding import Found
from vlmprep.tokens.facts import Media, SampleFacts, TextCounts, VideoFacts, facts_table


def describe(setup: Setup, found: Found, contents: Contents) -> tuple[dict[str, Any], Judged]:
    images, videos = measure(contents, Depth.PIXELS)
    conversation = contents.conversation
    counts = setup.target.prompts.count(conversation, images, videos) if conversation else TextCounts()
    place = found.place
    facts = SampleFacts(place.key, found.split, found.subset, place.shard, images, videos, contents.problems)
    judged, spans = Judged(setup, facts_table([facts], [counts])), []
    if conversation:
        with suppress(Exception):  # A template that raises is among the sample's problems.
            spans = setup.target.prompts.spans(conversation)
    expand = _expander(judged, facts)
    return {
        **judged.per_sample().to_pylist()[0],
        "id": id_in(contents.meta),
        "shard": place.shard,
        "messages": [
            f"{problem.message} {contents.details.get(problem.code, '')}".strip()
            for problem in problems_in(int(judged.outcomes.problems[0]))
        ],
        "spans": [{"text": expand(text), "supervised": supervised} for text, supervised in spans if text],
    }, judged


def _expander(judged: Judged, facts: SampleFacts) -> Callable[[str], str]:
    """A function that replaces each placeholder in turn with its expansion, written as a count."""
    target, budget = judged.setup.target, judged.setup.budget
    if target.counts_include_media:
        return str
    chat, rules = target.family.chat, target.rules

    def alone(kind: str, item: Any) -> Media:
        return Media(pa.chunked_array([pa.array([[item]], judged.table[kind].type)]))

    def video(item: VideoFacts) -> str:
        tokens = int(rules.price_videos(alone("videos", item), budget).tokens[0])
        markup = target.family.video_markup(rules.frame_times(item.frames, item.times_ms, budget)) or [
            ("", "")
        ]
        each = f"{chat.video_token}*{tokens // len(markup)}"
        return "".join(before + each + after for before, after in markup)

    expansions: dict[str, Iterator[str]] = {
        chat.image_token: (
            f"{chat.image_token}*{rules.price_images(alone('images', item), budget).tokens[0]}"
            for item in facts.images
        ),
        chat.video_token: map(video, facts.videos),
    }
    placeholder = re.compile("|".join(map(re.escape, filter(None, expansions))))
    return lambda text: placeholder.sub(lambda match: next(expansions[match[0]], match[0]), text)
