"""A sample as it goes into a shard and into the table of facts."""

from collections.abc import Sequence
from typing import NamedTuple

from vlmprep.core.conversation import Conversation
from vlmprep.core.problems import fitted_by
from vlmprep.core.sample import Sample
from vlmprep.dataset.format.codec import encode_members
from vlmprep.models.counts.facts import ImageFacts, SampleFacts, TextCounts, VideoFacts
from vlmprep.models.text.merging import merge_facts
from vlmprep.models.text.prompts import Prompts


class Encoded(NamedTuple):
    members: list[bytes]
    facts: SampleFacts
    text: TextCounts | Conversation
    """Its text's counts, or the text that is still to be counted."""
    repairs: Sequence[str] = ()
    draw: int | None = None
    links: Sequence[int] = ()


def encoded(sample: Sample, prompts: Prompts, counts_text: bool = True) -> Encoded:
    conversation, images = sample.conversation(), list(map(ImageFacts.of, sample.images))
    videos = [VideoFacts.even(v.size, len(v.frames), v.timing.timestamps) for v in sample.videos]
    fitted = fitted_by(sample.earlier_repairs + sample.repairs)
    merging = merge_facts(conversation, sample.media_identity, prompts)
    return Encoded(
        encode_members(sample, conversation.messages),
        SampleFacts(sample.key, sample.split, sample.subset, "", images, videos, fitted, merging),
        conversation if counts_text else TextCounts(),
        sample.repairs,
        sample.draw,
        sample.links,
    )
