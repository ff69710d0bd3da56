"""Small processor folders that transformers loads: the published vision settings on a tiny vocabulary."""

import json
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tests.factories.text import paragraphs

QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_SPECIALS = [
    f"<|{name}|>"
    for name in (
        *("endoftext", "im_start", "im_end"),
        *("vision_start", "vision_end", "vision_pad", "image_pad", "video_pad"),
    )
]
KIMI_SPECIALS = ["[PAD]", "[EOS]"] + [
    f"<|{name}|>"
    for name in (
        *("im_end", "im_user", "im_assistant", "im_system", "im_middle"),
        *("media_begin", "media_content", "media_end", "media_pad", "kimi_k25_video_placeholder"),
    )
]

_QWEN_CONTENT = """\
{%- macro show(content, with_media) -%}
{%- if content is string -%}{{ content }}{%- else -%}{%- for part in content -%}
{%- if part.type == 'text' -%}{{ part.text }}
{%- elif with_media -%}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>{%- endif -%}
{%- endfor -%}{%- endif -%}
{%- endmacro -%}
"""
_PROMPT = "{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\\n' }}{%- endif -%}"

# Like Qwen3-VL's: media only in user and tool turns, tool calls, and silence on other roles.
QWEN3_TEMPLATE = (
    _QWEN_CONTENT
    + """\
{%- if tools -%}{{ '<|im_start|>system\\nTools: ' }}{{ tools | tojson }}{{ '<|im_end|>\\n' }}{%- endif -%}
{%- for turn in messages -%}
{%- if turn.role in ('user', 'assistant', 'tool') or (turn.role == 'system' and loop.first) -%}
{{ '<|im_start|>' + turn.role.replace('tool', 'user') + '\\n' }}
{{- show(turn.content, turn.role in ('user', 'tool')) }}
{%- for call in turn.tool_calls or [] -%}<tool_call>{{ call.function | tojson }}</tool_call>{%- endfor -%}
{{ '<|im_end|>\\n' }}
{%- endif -%}
{%- endfor -%}
"""
    + _PROMPT
)

# Like Qwen2.5-VL's: a default system prompt, and every role alike.
QWEN2_TEMPLATE = (
    _QWEN_CONTENT
    + """\
{%- if messages[0].role != 'system' -%}{{ '<|im_start|>system\\nYou are a helpful assistant.<|im_end|>\\n' }}
{%- endif -%}
{%- for turn in messages -%}
{{ '<|im_start|>' + turn.role + '\\n' }}{{ show(turn.content, true) }}{{ '<|im_end|>\\n' }}
{%- endfor -%}
"""
    + _PROMPT
)

KIMI_TEMPLATE = """\
{%- for turn in messages -%}
<|im_{{ turn.role if turn.role in ('user', 'assistant') else 'system' }}|>{{ turn.role }}<|im_middle|>
{%- if turn.role == 'assistant' -%}<think></think>{%- endif -%}
{%- if turn.content is string -%}{{ turn.content }}{%- else -%}{%- for part in turn.content -%}
{%- if part.type == 'image' -%}{{ '<|media_begin|>image<|media_content|><|media_pad|><|media_end|>\\n' }}
{%- elif part.type == 'video' -%}<|kimi_k25_video_placeholder|>
{%- else -%}{{ part.text }}{%- endif -%}
{%- endfor -%}{%- endif -%}
<|im_end|>
{%- endfor -%}
{%- if add_generation_prompt -%}<|im_assistant|>assistant<|im_middle|><think>{%- endif -%}
"""


def _edges(shortest, longest):
    return {"size": {"shortest_edge": shortest, "longest_edge": longest}}


def _qwen(processor, video_processor, patch, image, video):
    common = {"patch_size": patch, "merge_size": 2, "temporal_patch_size": 2}
    return {
        "processor_class": processor,
        "image_processor": {"image_processor_type": "Qwen2VLImageProcessor", **common, **image},
        "video_processor": {"video_processor_type": video_processor, **common, **video},
    }


_QWEN2_EDGES = _edges(3136, 12845056)
CONFIGS = {
    "qwen3-vl": _qwen(
        "Qwen3VLProcessor", "Qwen3VLVideoProcessor", 16, _edges(65536, 16777216), _edges(4096, 25165824)
    ),
    "qwen2.5-vl": _qwen("Qwen2_5_VLProcessor", "Qwen2VLVideoProcessor", 14, _QWEN2_EDGES, _QWEN2_EDGES),
    "kimi-k2.5": {
        "processor_class": "Kimi_K25Processor",
        "image_processor": {"image_processor_type": "Kimi_K25ImageProcessor"},
        "video_processor": {"video_processor_type": "Kimi_K25VideoProcessor"},
    },
}
TEMPLATES = {"qwen3-vl": QWEN3_TEMPLATE, "qwen2.5-vl": QWEN2_TEMPLATE, "kimi-k2.5": KIMI_TEMPLATE}


def train_tokenizer(specials, plain_tokens=(), corpus=None, vocabulary=1200, split=QWEN_SPLIT):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(split), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    markup = ["assistant\n\nuser\nsystem\n<1.5 seconds>video   image.\n"] * 100
    tokenizer.train_from_iterator([*(corpus or paragraphs(200)), *markup], trainer)
    tokenizer.add_special_tokens(specials)
    tokenizer.add_tokens(list(plain_tokens))
    return tokenizer


def make_processor(folder, family="qwen3-vl", **training):
    """Write a processor of `family` (a key of CONFIGS) into `folder`, and return the folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if family == "kimi-k2.5":
        tokenizer = train_tokenizer(KIMI_SPECIALS, ["<think>", "</think>"], **training)
        tokens = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]", "eos_token": "[EOS]"}
    else:
        tokenizer = train_tokenizer(QWEN_SPECIALS, ["<tool_call>", "</tool_call>"], **training)
        tokens = {
            "tokenizer_class": "Qwen2Tokenizer",
            "pad_token": "<|endoftext|>",
            "eos_token": "<|im_end|>",
        }
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokens))
    (folder / "processor_config.json").write_text(json.dumps(CONFIGS[family], indent=1))
    (folder / "chat_template.jinja").write_text(TEMPLATES[family])
    return folder
