"""Processor folders of the families that Bridge trains through a collate of their own.

Each has transformers' real processor classes, the family's special tokens, and a small vocabulary of the
same kind as the model's. The templates here only spell turns; `published.py` puts the real ones in.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tests.factories.processors import train_tokenizer
from tests.factories.text import paragraphs
from vlmprep.models.text.tokenizer import GLM_SPLIT, O200K_SPLIT, TEKKEN_SPLIT


@dataclass(frozen=True)
class Model:
    processor: dict
    specials: list
    named: dict
    split: str | None
    """None for a vocabulary like Gemma's, which splits nothing."""
    template: str
    plain: list = field(default_factory=list)


def _bars(names):
    return [f"<|{name}|>" for name in names.split()]


def _template(opening, turn, image, video="", roles="{}"):
    """`turn` has CONTENT where a turn's content goes, and may use `role`."""
    content = (
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        f"{{{{ {{'image': {image!r}, 'video': {video!r}}}.get(p.type, p.text) }}}}{{% endfor %}}{{% endif %}}"
    )
    loop = f"{{% for m in messages %}}{{% set role = {roles}.get(m.role, m.role) %}}"
    return opening + loop + turn.replace("CONTENT", content) + "{% endfor %}"


def _parts(processor, image, video=None, **more):
    config = {"processor_class": processor, "image_processor": image, **more}
    return config | ({"video_processor": video} if video else {})


_GEMMA = {
    "tokenizer_class": "GemmaTokenizer",
    "bos_token": "<bos>",
    "eos_token": "<eos>",
    "pad_token": "<pad>",
}
_MODEL = "{'assistant': 'model'}"
_MUSE_IMAGES = {"image_processor_type": "MuseGlimmerImageProcessor"}
_MUSE_VIDEO = {"video_processor_type": "MuseGlimmerVideoProcessor", "return_metadata": True}
_MUSE = {
    "specials": _bars(
        "begin_of_text end_of_text finetune_right_pad start message eot eom patch image_start image_end "
        "video vid_start vid_frame_separator vid_end"
    ),
    "named": {
        "bos_token": "<|begin_of_text|>",
        "eos_token": "<|end_of_text|>",
        "pad_token": "<|finetune_right_pad|>",
    },
    "split": O200K_SPLIT,
    "template": _template(
        "{{ bos_token }}",
        "<|start|>{{ role }}<|message|>CONTENT<|eot|>",
        *("<|patch|>", "<|video|>", "{'assistant': 'assistant to=user'}"),
    ),
}
_NEMOTRON_IMAGES = {"image_processor_type": "NemotronH_Omni_Reasoning_V3ImageProcessor"}
_NEMOTRON = {
    "specials": [
        *("<|im_start|>", "<|im_end|>", "<image>", "<img>", "</img>"),
        *("<so_embedding>", "<so_start>", "<so_end>"),
    ],
    "plain": ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"],
    "named": {"eos_token": "<|im_end|>", "pad_token": "<|im_end|>"},
    "split": TEKKEN_SPLIT,
    "template": _template("", "<|im_start|>{{ role }}\nCONTENT<|im_end|>\n", "<image>"),
}
_GLM_CONTENT = """{% macro shown(m) %}{% if m.content is string %}{{ m.content }}{% else %}\
{% for p in m.content %}{% if p.type == 'text' %}{{ p.text }}{% else %}\
<|begin_of_{{ p.type }}|><|{{ p.type }}|><|end_of_{{ p.type }}|>{% endif %}\
{% endfor %}{% endif %}{% endmacro %}"""

_INKLING = """<|message_system|><|content_text|>Thinking effort level: 0.9<|end_message|>\
{% for m in messages %}{% for p in ([{'text': m.content}] if m.content is string else m.content) %}\
<|message_{{ 'model' if m.role == 'assistant' else m.role }}|>\
{{ '<|content_image|><|unused_200054|>' if p.type == 'image' else '<|content_text|>' ~ p.text }}\
<|end_message|>{% endfor %}{{ '<|content_model_end_sampling|>' if m.role == 'assistant' else '' }}\
{% endfor %}"""

MODELS = {
    "gemma3": Model(
        _parts(
            "Gemma3Processor",
            {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 896, "width": 896}},
            image_seq_length=256,
        ),
        ["<start_of_turn>", "<end_of_turn>", "<start_of_image>", "<end_of_image>", "<image_soft_token>"],
        _GEMMA
        | {
            "extra_special_tokens": {
                "boi_token": "<start_of_image>",
                "eoi_token": "<end_of_image>",
                "image_token": "<image_soft_token>",
            }
        },
        None,
        _template(
            "{{ bos_token }}{# <start_of_turn>model #}",
            "<start_of_turn>{{ role }}\nCONTENT<end_of_turn>\n",
            *("<start_of_image>", "", _MODEL),
        ),
    ),
    "gemma4": Model(
        _parts(
            "Gemma4Processor",
            {"image_processor_type": "Gemma4ImageProcessor"},
            {"video_processor_type": "Gemma4VideoProcessor"},
            feature_extractor={"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
        ),
        [
            *_bars('image video audio think "'),
            *(
                token
                for name in ("turn", "image", "audio", "channel", "tool", "tool_call", "tool_response")
                for token in (f"<|{name}>", f"<{name}|>")
            ),
        ],
        _GEMMA
        | {
            "extra_special_tokens": {
                "boi_token": "<|image>",
                "eoi_token": "<image|>",
                "image_token": "<|image|>",
                "boa_token": "<|audio>",
                "eoa_token": "<audio|>",
                "audio_token": "<|audio|>",
            }
        },
        None,
        _template("{{ bos_token }}", "<|turn>{{ role }}\nCONTENT<turn|>\n", "<|image|>", "<|video|>", _MODEL),
    ),
    "ministral3": Model(
        _parts(
            "PixtralProcessor",
            {"image_processor_type": "PixtralImageProcessor", "size": {"longest_edge": 1540}},
            patch_size=14,
            spatial_merge_size=2,
        ),
        [
            *("<s>", "</s>", "<pad>", "[IMG]", "[IMG_BREAK]", "[IMG_END]", "[TOOL_CALLS]", "[ARGS]"),
            *(
                f"[{end}{name}]"
                for name in ("INST", "SYSTEM_PROMPT", "AVAILABLE_TOOLS", "TOOL_RESULTS", "THINK")
                for end in ("", "/")
            ),
        ],
        {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"},
        TEKKEN_SPLIT,
        _template(
            "{{ bos_token }}",
            "{{ '' if role == 'assistant' else '[INST]' }}CONTENT"
            "{{ '</s>' if role == 'assistant' else '[/INST]' }}",
            "[IMG]",
        ),
    ),
    "nemotron-omni": Model(
        _parts("NemotronH_Nano_Omni_Reasoning_V3Processor", _NEMOTRON_IMAGES), **_NEMOTRON
    ),
    "nemotron-super": Model(_parts("NemotronH_Omni_Reasoning_V3Processor", _NEMOTRON_IMAGES), **_NEMOTRON),
    "muse-glimmer": Model(_parts("MuseGlimmerProcessor", _MUSE_IMAGES, _MUSE_VIDEO), **_MUSE),
    "muse-spark": Model(
        _parts(
            *("MuseSparkProcessor", _MUSE_IMAGES, _MUSE_VIDEO),
            feature_extractor={"feature_extractor_type": "MuseSparkFeatureExtractor"},
        ),
        **_MUSE,
    ),
    "inkling2": Model(
        _parts(
            "Inkling2Processor",
            {
                "image_processor_type": "Inkling2ImageProcessor",
                "do_convert_rgb": True,
                "do_normalize": True,
                "do_rescale": True,
                "image_mean": [0.5] * 3,
                "image_std": [0.5] * 3,
                "rescale_factor": 1 / 255,
                "size": {"height": 40, "width": 40},
            },
            image_token="<|unused_200054|>",
        ),
        _bars(
            "endoftext message_system message_user message_model message_tool content_text content_image "
            "content_thinking content_invoke_tool_json content_xml end_message content_model_end_sampling "
            "unused_200054"
        ),
        {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
        O200K_SPLIT,
        _INKLING,
    ),
    "glm-4.5v": Model(
        _parts(
            "Glm4vProcessor",
            {
                "image_processor_type": "Glm4vImageProcessor",
                "size": {"shortest_edge": 12544, "longest_edge": 9633792},
            },
            {"video_processor_type": "Glm4vVideoProcessor"},
        ),
        [
            *("[gMASK]", "<sop>"),
            *_bars("endoftext system user assistant observation image video"),
            *_bars("begin_of_image end_of_image begin_of_video end_of_video"),
        ],
        {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
        GLM_SPLIT,
        _GLM_CONTENT + "[gMASK]<sop>{% for m in messages %}<|{{ m.role }}|>\n"
        "{{ '<think></think>\\n' if m.role == 'assistant' else '' }}{{ shown(m) }}{% endfor %}",
        ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"],
    ),
}


def pieces_tokenizer():
    """Like Gemma's: a mark for spaces, bytes as a last resort, and one token that spans two words."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split("\n", "isolated"), pre_tokenizers.Metaspace(prepend_scheme="never")]
    )
    corpus = [*paragraphs(200), "model\nuser\nsystem\n 00:01 > </"]
    learner.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=900, show_progress=False))
    learnt = json.loads(learner.to_str())["model"]
    more = [("\n", "\n"), ("\n\n", "\n"), ("▁", "▁"), (">", "▁"), (">▁", "<")]
    merges = more + [tuple(merge) for merge in learnt["merges"]]
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens = dict.fromkeys([*tokens, *learnt["vocab"], *map("".join, more)])
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"])
    return tokenizer


def family_processor(folder, name, tokenizer=None, template=None):
    """Write the processor of MODELS[name] into `folder`, and return the folder."""
    folder, model = Path(folder), MODELS[name]
    folder.mkdir(parents=True, exist_ok=True)
    if tokenizer is None:
        tokenizer = train_tokenizer([], split=model.split) if model.split else pieces_tokenizer()
    tokenizer.add_special_tokens(model.specials)
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in model.plain])
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"tokenizer_class": "PreTrainedTokenizerFast"} | model.named
    (folder / "tokenizer_config.json").write_text(json.dumps(named))
    (folder / "processor_config.json").write_text(json.dumps(model.processor))
    if template or model.template:
        (folder / "chat_template.jinja").write_text(template or model.template)
    if name == "inkling2":
        image = tokenizer.token_to_id("<|unused_200054|>")
        config = {"model_type": "inkling2", "image_token_id": image, "vision_config": {}}
        (folder / "config.json").write_text(json.dumps(config))
    return folder
