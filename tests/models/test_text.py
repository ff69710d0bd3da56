import base64
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2.exceptions import SecurityError
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import AutoProcessor
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tests.factories.energon import chat
from tests.factories.processors import QWEN_SPECIALS, make_processor
from tests.factories.text import paragraphs
from vlmprep import UsageError, api
from vlmprep.core.conversation import Conversation, parts_of
from vlmprep.models.processor_files import ProcessorFiles
from vlmprep.models.target import Target, TargetSpec
from vlmprep.models.text.template import ChatTemplate
from vlmprep.models.text.tokenizer import KIMI_SPLIT, estimating_counter, exact_counter

PIECES = [
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "\u00a0",
    "\x1c",
    "the",
    "image",
    "Image",
    "'s",
    ".",
    "?!",
    "12",
    "e\u0301",
    "\u0301",
    "猫",
    "🙂",
    "<|im_end|>",
    "<tool_call>",
    "<|",
]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join)
SPLITS = {
    "qwen": None,
    "gpt2": pre_tokenizers.ByteLevel(add_prefix_space=False),
    "kimi": pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(KIMI_SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(False, use_regex=False),
        ]
    ),
    "unknown": pre_tokenizers.ByteLevel(add_prefix_space=True),
}


@pytest.fixture(scope="module", params=SPLITS)
def counters(request, tmp_path_factory):
    folder = make_processor(
        tmp_path_factory.mktemp("counters"), corpus=[*paragraphs(50), *["a   b \n\n  c.\n\n \t d"] * 99]
    )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.pre_tokenizer = SPLITS[request.param] or tokenizer.pre_tokenizer
    tokenizer.save(str(folder / "tokenizer.json"))
    counter = exact_counter(ProcessorFiles(folder), [])
    assert counter.by_word == (request.param != "unknown")
    return counter, tokenizer


@settings(max_examples=500)
@given(TEXT)
def test_counting_by_word_equals_tokenizing(counters, text):
    counter, tokenizer = counters
    assert counter.count(text) == len(tokenizer.encode(text).ids)


@given(st.lists(TEXT, min_size=5))
def test_counting_many_texts_at_once_equals_tokenizing(counters, texts):
    counter, tokenizer = counters
    texts = [*texts, *paragraphs(70), *texts]
    assert counter.count_all(texts) == [len(tokenizer.encode(text).ids) for text in texts]


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.append(1) }}",
        "{{ messages[0].clear() }}",
        "{{ ''.__class__.__mro__ }}",
        "{% macro m(x) %}{{ x.pop() }}{% endmacro %}{{ m(messages) }}",
    ],
)
def test_a_template_stays_in_its_sandbox_every_time(source):
    for _ in range(2):
        with pytest.raises(SecurityError):
            ChatTemplate(source, {}).render(chat("Q", "A"))


@pytest.mark.parametrize("family", ["qwen3-vl", "qwen2.5-vl", "kimi-k2.5"])
def test_prompts_are_those_of_transformers(model_of, family):
    real, prompts = (
        AutoProcessor.from_pretrained(model_of(family)),
        Target(TargetSpec("", model_of(family), "vlmprep")).prompts,
    )
    messages = chat("See <image> and <video>.", "A cat.", "And?", "A dog.")
    expected = real.apply_chat_template(
        [turn | {"content": parts_of(turn["content"])} for turn in messages], tokenize=False
    )
    spans, counts = prompts.spans(Conversation(messages)), prompts.count(Conversation(messages), [], [])
    answers = [text for text, supervised in spans if supervised]
    assert "".join(text for text, _ in spans) == expected
    assert [text.rstrip() for text in answers] == ["A cat.<|im_end|>", "A dog.<|im_end|>"]
    opened = expected.replace(real.video_token, prompts.chat.video_opening + real.video_token)
    assert counts.text_length == len(real.tokenizer.encode(opened))
    assert counts.supervised == sum(len(real.tokenizer.encode(text)) for text in answers)


def test_the_older_layout_of_files_counts_the_same(model, tmp_path):
    old = shutil.copytree(model, tmp_path / "old")
    config = json.loads((old / "processor_config.json").read_text())
    image = config["image_processor"] | {"size": None, "min_pixels": 65536, "max_pixels": 16777216}
    (old / "preprocessor_config.json").write_text(json.dumps(image | {"processor_class": "Qwen3VLProcessor"}))
    (old / "video_preprocessor_config.json").write_text(json.dumps(config["video_processor"]))
    (old / "chat_template.json").write_text(
        json.dumps({"chat_template": (old / "chat_template.jinja").read_text()})
    )
    for name in ("processor_config.json", "chat_template.jinja"):
        (old / name).unlink()
    older, newer = Target(TargetSpec("", old)), Target(TargetSpec("", model))
    conversation = Conversation(chat("<image>Q", "A"))
    assert older.prompts.count(conversation, [], []) == newer.prompts.count(conversation, [], [])
    assert (older.family.image_bounds, older.family.resamples) == (newer.family.image_bounds, True)
    for folder in (old, model):
        copy = api.copy_processor(str(folder), tmp_path / f"copy of {folder.name}")["processor"]
        assert AutoProcessor.from_pretrained(copy).video_processor.do_sample_frames is False


def test_kimis_hub_layout_counts_as_its_native_one(model_of, tmp_path):
    native = model_of("kimi-k2.5")
    tokenizer = json.loads((native / "tokenizer.json").read_text())
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    ranks = (
        f"{base64.b64encode(bytes(map(byte_of.get, token))).decode()} {rank}\n"
        for token, rank in tokenizer["model"]["vocab"].items()
    )
    (tmp_path / "tiktoken.model").write_text("".join(ranks))
    added = {
        token["id"]: {"content": token["content"], "special": token["special"]}
        for token in tokenizer["added_tokens"]
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"media_proc_cfg": {"in_patch_limit_each_frame": 1024}})
    )
    shutil.copy(native / "chat_template.jinja", tmp_path)
    hub, conversation = (
        Target(TargetSpec("", tmp_path)),
        Conversation(chat("<image>What is this?", "The first picture.")),
    )
    assert hub.prompts.count(conversation, [], []) == Target(TargetSpec("", native)).prompts.count(
        conversation, [], []
    )
    assert (hub.encoder, hub.family.frame_pixels) == ("vlmprep", 1024 * 14 * 14)


@pytest.mark.parametrize(
    ("text", "at_least"), [("2026-12-25", 10), ("a cat<|im_end|>", 3), ("猫が好き", 4), ("3fa9c1", 6)]
)
def test_estimates_allow_a_token_for_each_digit_sign_and_character_beyond_ascii(text, at_least):
    assert at_least <= estimating_counter(QWEN_SPECIALS).count(text) <= 2 * at_least


def test_a_template_cannot_run_code(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{{ raise_exception.__globals__.json.dumps(messages) }}<|im_start|>assistant\n"
    )
    counts = Target(TargetSpec("", folder)).prompts.count(Conversation(chat("Q", "A")), [], [])
    assert counts.text_length == 0 and counts.text_problems


def test_an_encoder_of_another_family_is_refused(model):
    with pytest.raises(UsageError, match="Choose vlmprep, bridge-qwen, bridge-hf, recipe"):
        Target(TargetSpec("", model, "automodel-kimi"))
