"""Processor folders with published vocabularies and chat templates, read from the wheels that ship them.

`tests/conformance/build-envs.sh .envs published` downloads those wheels.
"""

import functools
import json
import tempfile
import zipfile
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, normalizers
from transformers.convert_slow_tokenizer import TikTokenConverter

from tests.factories.families import MODELS, family_processor
from tests.factories.processors import CONFIGS, QWEN_SPLIT, train_tokenizer
from tests.support import PROJECT

QWEN_MODELS = {
    "qwen2.5-vl": "qwen2_5_vl",
    "qwen3-vl": "qwen3_vl",
    "qwen3.5": "qwen3_5_think",
    "qwen3.5-no-thinking": "qwen3_5_nothink",
    "qwen3.6": "qwen3_6",
    "qwen3.6-marked": "qwen3_6_v2",
    "qwen3.8": "qwen3_8",
    "qwen3.8-marked": "qwen3_8_v2",
}
"""With the name of each one's template. The marked ones have {% generation %} blocks."""
OTHER_MODELS = {
    "gemma3": ("gemma3", "gemma3"),
    "gemma4": ("gemma4", "gemma4_v10"),
    "gemma4-first": ("gemma4", "gemma4_v6"),
    "ministral3": ("ministral3", "ministral3"),
    "ministral3-marked": ("ministral3", "mistral_medium_3_5_v2"),
    "nemotron-omni": ("nemotron-omni", "nemotron_3_nano"),
    "nemotron-super": ("nemotron-super", "nemotron_3_super"),
    "muse-glimmer": ("muse-glimmer", "muse_glimmer_v2"),
    "muse-spark": ("muse-spark", "muse_spark_v3"),
    "inkling2": ("inkling2", "inkling"),
    "glm-4.5v": ("glm-4.5v", "glm4moe"),
}
"""With each one's key in MODELS, and its template. Nemotron's and GLM's are those of their text models."""
SPECIAL = [
    "<|endoftext|>",
    *(
        f"<|{name}_{edge}|>"
        for name in ("im", "object_ref", "box", "quad", "vision")
        for edge in ("start", "end")
    ),
    *(f"<|{name}_pad|>" for name in ("vision", "image", "video")),
]
ADDED = [
    *("<tool_call>", "</tool_call>"),
    *(
        f"<|{name}|>"
        for name in ("fim_prefix", "fim_middle", "fim_suffix", "fim_pad", "repo_name", "file_sep")
    ),
    *("<tool_response>", "</tool_response>", "<think>", "</think>"),
]


def from_wheel(package, member):
    wheels = list((PROJECT / ".envs" / "published").glob(f"{package}-*.whl"))
    assert wheels, f"The wheel of {package} is not there. Run: make conformance"
    with zipfile.ZipFile(wheels[0]) as wheel:
        return wheel.read(member)


def published_template(name):
    if name == "ministral3":
        return (PROJECT / ".envs" / "published" / "ministral3.jinja").read_text()
    template = from_wheel("trl", f"trl/chat_templates/{name}.jinja").decode()
    if name == "glm4moe":  # GLM-4.5V's is in no wheel. It is this one, with media.
        media = "{%- elif item.type in ('image', 'video') -%}<|begin_of_X|><|X|><|end_of_X|>"
        text = "{%- elif item is string -%}"
        assert template.count(text) == 1
        return template.replace(text, media.replace("X", "{{ item.type }}") + text)
    return template


@functools.cache
def _tekken_tokenizer(split):
    """Mistral's vocabulary, which Nemotron shares. It stands in for those that no wheel has."""
    tekken = json.loads(from_wheel("mistral_common", "mistral_common/data/tekken_240911.json"))
    size = tekken["config"]["default_vocab_size"] - tekken["config"]["default_num_special_tokens"]
    assert tekken["config"]["pattern"] == MODELS["ministral3"].split
    with tempfile.NamedTemporaryFile("w") as ranks:
        ranks.writelines(f"{token['token_bytes']} {token['rank']}\n" for token in tekken["vocab"][:size])
        ranks.flush()
        return TikTokenConverter(ranks.name, pattern=split, extra_special_tokens=[]).converted().to_str()


@functools.cache
def _qwen_tokenizer():
    with tempfile.NamedTemporaryFile() as ranks:
        ranks.write(from_wheel("dashscope", "dashscope/resources/qwen.tiktoken"))
        ranks.flush()
        tokenizer = TikTokenConverter(ranks.name, pattern=QWEN_SPLIT, extra_special_tokens=[]).converted()
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.model.ignore_merges = False
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ADDED])
    assert tokenizer.token_to_id("<|image_pad|>") == 151655
    return tokenizer.to_str()


def published_processor(folder, model="qwen3-vl", small_vocabulary=False):
    """A published vocabulary takes seconds to load, which a test that counts no tokens can spare."""
    if model in OTHER_MODELS:
        name, template = OTHER_MODELS[model]
        split = MODELS[name].split
        tokenizer = Tokenizer.from_str(_tekken_tokenizer(split)) if split and not small_vocabulary else None
        return family_processor(folder, name, tokenizer, published_template(template))
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokens = {"tokenizer_class": "Qwen2Tokenizer", "pad_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
    vocabulary = train_tokenizer(SPECIAL, ADDED).to_str() if small_vocabulary else _qwen_tokenizer()
    (folder / "tokenizer.json").write_text(vocabulary)
    (folder / "tokenizer_config.json").write_text(json.dumps(tokens))
    (folder / "processor_config.json").write_text(json.dumps(CONFIGS.get(model, CONFIGS["qwen3-vl"])))
    (folder / "chat_template.jinja").write_text(published_template(QWEN_MODELS[model]))
    return folder
