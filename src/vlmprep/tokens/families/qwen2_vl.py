"""Qwen2-VL and Qwen2.5-VL."""

from typing import ClassVar

import numpy as np

from vlmprep.tokens.facts import Ints
from vlmprep.tokens.families.family import Family
from vlmprep.tokens.processor_files import Config
from vlmprep.tokens.prompt import ChatFormat
from vlmprep.tokens.resize import smart_resize

# For estimates. The filler stands for the instructions that come with tool definitions.
TURNS_TEMPLATE = """\
{%- if tools %}{{ '<|im_start|>system\\n' + 'tool use ' * 50 }}
{{- tools | tojson }}{{ '<|im_end|>\\n' }}{% endif %}
{%- for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' }}
{%- if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}
{%- if part.type in ('image', 'video') %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>
{%- else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}
{%- if turn.tool_calls %}{{ turn.tool_calls | tojson }}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"""
_SYSTEM_TEMPLATE = """\
{%- if messages[0].role != 'system' %}{{ '<|im_start|>system\\nYou are a helpful assistant.<|im_end|>\\n' }}
{%- endif %}"""
_VISION = ("<|vision_start|>", "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>")
_GROUNDING = (f"<|{name}_{end}|>" for name in ("object_ref", "box", "quad") for end in ("start", "end"))
_PUBLISHED = {"min_pixels": 3136, "max_pixels": 12845056}


def pixel_bounds(config: Config, least: int, most: int) -> tuple[int, int]:
    size = config.get("size") or {}
    return (
        config.get("min_pixels") or size.get("shortest_edge") or size.get("min_pixels") or least,
        config.get("max_pixels") or size.get("longest_edge") or size.get("max_pixels") or most,
    )


class Qwen2VL(Family):
    name = "Qwen2.5-VL"
    processor_classes: ClassVar[tuple[str, ...]] = ("Qwen2_5_VLProcessor", "Qwen2VLProcessor")
    hub_id = r"Qwen2(\.5)?-VL"
    published: ClassVar[tuple[Config, Config]] = _PUBLISHED, _PUBLISHED
    encoders = ("bridge-qwen", "bridge-hf", "vlmprep")
    chat = ChatFormat(
        turn_start="<|im_start|>",
        answer_start="<|im_start|>assistant\n",
        answer_end="<|im_end|>",
        after_answer="\n",
        image_token="<|image_pad|>",
        video_token="<|video_pad|>",
        unsupervised=("<|im_start|>", *_VISION),
        control_tokens=("<|endoftext|>", "<|im_start|>", "<|im_end|>", *_VISION, *_GROUNDING),
        template=_SYSTEM_TEMPLATE + TURNS_TEMPLATE,
    )
    frame_pixels = 602112

    def __init__(self, image: Config, video: Config) -> None:
        self._image_factor = image.get("patch_size", 14) * image.get("merge_size", 2)
        self.image_bounds = pixel_bounds(image, 56 * 56, 1280 * 28 * 28)
        self._video = video
        self._video_factor: int = video.get("patch_size", 14) * video.get("merge_size", 2)
        self._video_bounds = pixel_bounds(video, 128 * 28 * 28, 768 * 28 * 28)
        self.patch_pixels = self._video_factor**2
        self.temporal_patch = video.get("temporal_patch_size", 2)

    def image_tokens(
        self, width: Ints, height: Ints, min_pixels: int | None = None, max_pixels: int | None = None
    ) -> Ints:
        least, most = self.image_bounds
        width, height = smart_resize(
            width, height, self._image_factor, min_pixels or least, max_pixels or most
        )
        return np.asarray(width * height // self._image_factor**2)

    def video_tokens(
        self,
        frames: Ints,
        width: Ints,
        height: Ints,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
    ) -> Ints:
        least = min_pixels or self._video_bounds[0]
        most: Ints | int = max_pixels or self._video_bounds[1]
        if self._video.get("cap_pixels_per_frame"):
            whole_clip = int(self._video.get("max_video_tokens", 128000) * self.patch_pixels * 0.9)
            share = whole_clip * self.temporal_patch // np.maximum(frames, 1)
            most = np.maximum(np.minimum(most, share), int(least * 1.05))
        return self._tokens(frames, *smart_resize(width, height, self._video_factor, least, most))

    def _tokens(self, frames: Ints, width: Ints, height: Ints) -> Ints:
        return np.asarray(-(-frames // self.temporal_patch) * (width * height // self.patch_pixels))
