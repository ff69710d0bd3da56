"""The families with a collate of their own: their arithmetic against transformers, and their quick count."""

import functools
import json
import random

import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers.models.gemma4.image_processing_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.glm4v.image_processing_glm4v import smart_resize as glm_resize
from transformers.models.muse_glimmer.image_processing_muse_glimmer import smart_resize as muse_resize
from transformers.models.nemotron_h_omni.image_processing_nemotron_h_omni import get_patch_grid_size
from transformers.models.pixtral.image_processing_pixtral import get_resize_output_image_size

from tests.factories.awkward import awkward_conversations
from tests.factories.families import MODELS
from tests.factories.text import paragraphs
from vlmprep.core.conversation import Conversation, parse_conversation
from vlmprep.core.problems import problems_in
from vlmprep.models.target import Target, TargetSpec

SIDE = st.integers(1, 100) | st.integers(1, 9000) | st.integers(1, 200).map(lambda n: n * 14)
SMALL = st.integers(4, 700)
NEMOTRON_FRAMES = transformers.NemotronH_Omni_Reasoning_V3VideoProcessor()


def glm_tokens(width, height, frames=2, most=9633792):
    return np.prod(glm_resize(frames, height, width, 2, 28, 112**2, most)) // 28**2 * -(-frames // 2)


def pixtral_tokens(width, height):
    image = np.broadcast_to(0, (height, width, 3))
    return np.prod(get_resize_output_image_size(image, 1540, 28, "channels_last")) // 28**2


IMAGE_TOKENS = {
    "gemma4": lambda w, h: np.prod(get_aspect_ratio_preserving_size(h, w, 16, 2520, 3)) // 48**2,
    "ministral3": pixtral_tokens,
    "nemotron-super": lambda w, h: np.prod(get_patch_grid_size(h, w, 16, 2, 1024, 13312)) // 4,
    "muse-glimmer": lambda w, h: np.prod(muse_resize(h, w, 28, 4096)) // 28**2,
    "glm-4.5v": glm_tokens,
}
VIDEO_TOKENS = {
    "gemma4": lambda w, h, n: n * np.prod(get_aspect_ratio_preserving_size(h, w, 16, 630, 3)) // 48**2,
    "nemotron-super": lambda w, h, n: (
        -(-n // 2) * np.prod(NEMOTRON_FRAMES._compute_target_patches(h, w)) // 4
    ),
    "muse-glimmer": lambda w, h, n: -(-n // 2) * np.prod(muse_resize(h, w, 28, 144)) // 28**2,
    "glm-4.5v": lambda w, h, n: glm_tokens(w, h, n, 60000 * 28**2),
}


@pytest.fixture(scope="module")
def target_of(model_of):
    def target(name):
        encoder = "bridge-hf" if "nemotron" in name else "recipe"
        return Target(TargetSpec(name, model_of(name), encoder), keep_frames=True)

    return functools.cache(target)


@pytest.fixture(scope="module")
def processor_of(model_of):
    return functools.cache(lambda name: transformers.AutoProcessor.from_pretrained(model_of(name)))


def or_refused(function, *arguments):
    try:
        return function(*arguments)
    except (ValueError, ZeroDivisionError):
        return 0


@pytest.mark.parametrize("name", IMAGE_TOKENS)
@settings(max_examples=400)
@given(width=SIDE, height=SIDE)
def test_image_tokens_follow_the_processors_resize(target_of, name, width, height):
    (ours,) = target_of(name).family.image_tokens(np.array([width]), np.array([height]))
    assert ours == or_refused(IMAGE_TOKENS[name], width, height)


@pytest.mark.parametrize("name", VIDEO_TOKENS)
@settings(max_examples=300)
@given(width=SIDE, height=SIDE, frames=st.integers(2, 700))
def test_video_tokens_follow_the_processors_resize(target_of, name, width, height, frames):
    (ours,) = target_of(name).family.video_tokens(*(np.array([n]) for n in (frames, width, height)))
    assert ours == or_refused(VIDEO_TOKENS[name], width, height, frames)


@pytest.mark.parametrize("name", [name for name in MODELS if "nemotron" not in name])
@settings(max_examples=8)
@given(width=SMALL, height=SMALL)
def test_an_image_expands_as_in_the_real_processor(target_of, processor_of, name, width, height):
    target, size = target_of(name), (np.array([width]), np.array([height]))
    family, processor = target.family, processor_of(name)
    output = processor(text=[family.chat.image_tag], images=[[Image.new("RGB", (width, height))]])
    ids, tokens = np.asarray(output["input_ids"][0]), family.image_tokens(*size)[0]
    assert (ids == processor.tokenizer.convert_tokens_to_ids(family.chat.image_token)).sum() == tokens
    assert len(ids) == target.prompts.count_text(family.chat.image_text) + tokens - 1 + family.image_markup(
        *size
    )


@pytest.mark.parametrize("name", ["gemma4", "muse-glimmer"])
@pytest.mark.parametrize("frames", [1, 5, 31, 32, 47, 130])
def test_frames_are_sampled_as_in_the_real_processor(model_of, processor_of, name, frames):
    family, clip = Target(TargetSpec(name, model_of(name))).family, np.zeros((frames, 8, 8, 3), np.uint8)
    try:
        sampled = processor_of(name).video_processor(
            [clip], do_resize=False, patch_size=1, return_metadata=True
        )
    except (ValueError, RuntimeError):
        assert family.sampled_frames(frames) == []
    else:
        assert family.sampled_frames(frames) == list(map(int, sampled["video_metadata"][0].frames_indices))


@pytest.mark.parametrize("name", MODELS)
def test_counting_words_equals_searching_tokens(target_of, name):
    prompts, rng, texts = target_of(name).prompts, random.Random(0), paragraphs(40)
    stored = [turns for turns, _, _ in awkward_conversations(400, tokens=["> </", "▁", "/"]).values()]
    for _ in range(40):
        turns = [
            {"role": role, "content": tag + rng.choice(texts)}
            for role, tag in [("user", rng.choice(["<image>\n", "See <image>", ""])), ("assistant", "")] * 2
        ]
        stored.append(turns)
    conversations = [parse_conversation(json.dumps(turns)) for turns in stored]
    quick = prompts._by_word(conversations, prompts._untrained)
    pairs = [(counts, each) for counts, each in zip(quick, conversations, strict=True) if counts]
    assert len(pairs) > 60 and prompts._counter.by_word
    assert [each for counts, each in pairs if counts != prompts._by_search(each)] == []


@pytest.mark.parametrize(
    ("name", "turns", "code"),
    [
        ("glm-4.5v", ["Q", "First", "\nQ2", "Second"], "answer_not_trained"),
        ("ministral3", ["<image>Q", "A", "Unanswered"], "answers_unclear"),
        ("ministral3", ["<image>Q", "A </s> B"], "turn_marker_in_text"),
        ("gemma4", ["<image>Q", "A <|image|>"], "placeholder_in_text"),
        ("nemotron-super", ["What does <img> do?", "A"], "placeholder_in_text"),
    ],
)
def test_what_the_collate_trips_over_is_named(target_of, name, turns, code):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    counts = target_of(name).prompts.count(Conversation(messages), [], [])
    assert code in [problem.code for problem in problems_in(counts.text_problems)]
