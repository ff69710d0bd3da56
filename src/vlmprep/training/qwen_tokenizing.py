"""What `tokenize` gives for Qwen-VL, with pixels as bytes and at a fraction of the cost.

The processor still writes the prompt, but for pictures of one token each. Those tokens are then repeated.
"""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image

from vlmprep.budget import Budget
from vlmprep.tokens.families.family import Family
from vlmprep.tokens.thinning import frames_to_train_on
from vlmprep.training.example import Example, TimedFrames, in_rgb
from vlmprep.training.prompt import render_prompt
from vlmprep.training.qwen_pixels import resized_bytes, resized_shape
from vlmprep.training.sequence import TokenSequence
from vlmprep.training.tokenizing import image_bounds, tokenize


class Outline:
    """A sample's tokens and sizes, for which no picture is decoded."""

    def __init__(self, example: Example, processor: Any, family: type[Family], budget: Budget) -> None:
        self._parts = {"image": processor.image_processor, "video": processor.video_processor}
        self._placeholders = torch.tensor([processor.image_token_id, processor.video_token_id])
        prompt = render_prompt(example, processor, family.chat)
        dots = {kind: Image.new("RGB", (_factor(part),) * 2) for kind, part in self._parts.items()}
        small = Example(
            example.conversation,
            [dots["image"]] * len(example.images),
            [TimedFrames([dots["video"]] * len(each.images), each.timestamps) for each in example.videos],
        )
        self._short = tokenize(small, processor, family, budget, prompt=prompt, only_text=True)
        images, videos = iter(example.images), iter(example.videos)
        self._pictures, self._shapes, self._unused = [], [], []
        for item in self._short.media:
            part = self._parts[item.kind]
            if item.kind == "image":
                pictures, bounds = [next(images)], image_bounds(processor, budget)
            else:
                frames = next(videos).images
                chosen = frames_to_train_on(len(frames), budget.max_num_frames, part.temporal_patch_size)
                pictures, bounds = [frames[index] for index in chosen], None
                self._unused += [frame for index, frame in enumerate(frames) if index not in chosen]
            self._pictures.append(pictures)
            self._shapes.append(resized_shape(part, pictures, bounds))
        sized = zip(self._short.media, self._shapes, strict=True)
        self._repeats = [shape.numel() // _factor(self._parts[item.kind]) ** 2 for item, shape in sized]

    @property
    def visual_tokens(self) -> int:
        return sum(
            item.visual_tokens * times for item, times in zip(self._short.media, self._repeats, strict=True)
        )

    def with_pixels(self) -> TokenSequence:
        for frame in self._unused:
            in_rgb(frame)  # Whether a clip is sound must not depend on the budget.
        short, media, added = self._short, [], 0
        repeats, is_placeholder = torch.ones_like(short.ids), torch.isin(short.ids, self._placeholders)
        for item, pictures, shape, times in zip(
            short.media, self._pictures, self._shapes, self._repeats, strict=True
        ):
            part, span = self._parts[item.kind], slice(item.start, item.end)
            repeats[span].masked_fill_(is_placeholder[span], times)
            start, added = item.start + added, added + item.visual_tokens * (times - 1)
            media.append(
                replace(
                    item,
                    start=start,
                    end=item.end + added,
                    visual_tokens=item.visual_tokens * times,
                    pixels=resized_bytes(part, pictures, shape),
                    grids=torch.tensor([[item.visual_tokens, *(side // part.patch_size for side in shape)]]),
                )
            )
        ids, supervised = (each.repeat_interleave(repeats) for each in (short.ids, short.supervised))
        return TokenSequence(ids, supervised, media, short.seconds_per_grid)


def _factor(part: Any) -> int:
    """The side of one token's square, in pixels."""
    return int(part.patch_size * part.merge_size)
