"""Turn an example into tokens and pixels with a transformers processor."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from vlmprep.models.counts.thinning import UNSTATED_FPS, frames_to_train_on
from vlmprep.models.families.family import ChatFormat, Family
from vlmprep.options.budget import Budget
from vlmprep.training.example import TimedFrames
from vlmprep.training.fitting import FittedExample
from vlmprep.training.sequence import MEDIA_FIELDS, MediaItem, TokenSequence

# Processors take a time only as a frame number over a rate. At this rate, the number is milliseconds.
_TICKS_PER_SECOND = 1000


def tokenize(
    fitted: FittedExample, processor: Any, family: type[Family], *, only_text: bool = False
) -> TokenSequence:
    """The whole sequence, before any cut. With `only_text`, pictures are neither resized nor normalised."""
    example, budget = fitted.example, fitted.budget
    steps = dict.fromkeys(["do_resize", "do_rescale", "do_normalize"] if only_text else [], False)
    bounds = {"size": image_bounds(processor, budget)} if family.takes_pixel_bounds else {}
    patch = processor.video_processor.temporal_patch_size
    choices = [frames_to_train_on(len(v.images), budget.max_num_frames, patch) for v in example.videos]
    videos = [video.only(chosen) for video, chosen in zip(example.videos, choices, strict=True)]
    output = processor(
        text=["".join(text for text, _ in fitted.prompt)],
        images=[image.image() for image in example.images] or None,
        videos=[[frame.image() for frame in video.images] for video in videos] or None,
        images_kwargs=steps | bounds,
        videos_kwargs=steps | {"do_sample_frames": False, "video_metadata": list(map(_metadata, videos))},
        add_special_tokens=False,
        return_offsets_mapping=True,
        return_text_replacement_offsets=True,
    )
    # The tokenizer's own way to tensors takes longer than the tokenizing.
    ids = torch.from_numpy(np.array(output["input_ids"][0], np.int64))
    supervised = _supervised(output, fitted.prompt)
    seconds = []
    if "second_per_grid_ts" in output:
        seconds = [
            patch * _frame_interval(v, chosen) for v, chosen in zip(example.videos, choices, strict=True)
        ]
    video_grids = [math.ceil(len(chosen) / patch) if family.pools_frames else 1 for chosen in choices]
    grid_counts = {"image": [1] * len(example.images), "video": video_grids}
    return TokenSequence(ids, supervised, _locate_media(output, grid_counts, processor, family.chat), seconds)


def _supervised(output: Any, prompt: list[tuple[str, bool]]) -> torch.Tensor:
    """The tokens that hold some of a trained piece. One may also hold the end of the role marker."""
    first_characters, end_characters = zip(*output["offset_mapping"][0], strict=True)
    media = output["text_replacement_offsets"][0]
    mask, start = torch.zeros(len(end_characters), dtype=torch.bool), 0
    for text, trained in prompt:
        if trained:
            before = [each for each in media if each["span"][1] <= start]
            at = start + (before[-1]["new_span"][1] - before[-1]["span"][1] if before else 0)
            mask[bisect_right(end_characters, at) : bisect_left(first_characters, at + len(text))] = True
        start += len(text)
    return mask


def image_bounds(processor: Any, budget: Budget) -> dict[str, int]:
    own = processor.image_processor.size
    return {
        "shortest_edge": budget.min_pixels or own["shortest_edge"],
        "longest_edge": budget.max_pixels or own["longest_edge"],
    }


def _metadata(video: TimedFrames) -> dict[str, Any]:
    return {
        "total_num_frames": len(video.images),
        "fps": _TICKS_PER_SECOND,
        "frames_indices": [round(seconds * _TICKS_PER_SECOND) for seconds in video.timestamps],
    }


def _frame_interval(video: TimedFrames, chosen: list[int]) -> float:
    """Mean seconds between the chosen frames, not counting repeats that only fill a patch."""
    span = video.timestamps[chosen[-1]] - video.timestamps[chosen[0]]
    return span / (len(set(chosen)) - 1) if span > 0 else 1 / UNSTATED_FPS


def _locate_media(
    output: Any, grid_counts: dict[str, list[int]], processor: Any, chat: ChatFormat
) -> list[MediaItem]:
    ids = output["input_ids"][0]
    first_characters, end_characters = zip(*output["offset_mapping"][0], strict=True)
    opener, closer = processor.tokenizer.convert_tokens_to_ids([chat.media_start, chat.media_end])
    placeholders = {"image": processor.image_token_id, "video": processor.video_token_id}
    tensors = {kind: _item_tensors(output, kind, counts) for kind, counts in grid_counts.items()}
    items = []
    for replacement in output["text_replacement_offsets"][0]:
        kind, (first_character, end_character) = replacement["type"], replacement["new_span"]
        start = bisect_right(end_characters, first_character)
        end = bisect_left(first_characters, end_character)
        if ids[end : end + 1] == [closer]:  # The template has put markers around the placeholder.
            start = next(index for index in range(start - 1, -1, -1) if ids[index] == opener)
            end += 1
        pixels, grids = next(tensors[kind])
        count = ids[start:end].count(placeholders[kind])
        items.append(
            MediaItem(kind=kind, start=start, end=end, visual_tokens=count, pixels=pixels, grids=grids)
        )
    return items


def _item_tensors(
    output: Any, kind: str, grid_counts: list[int]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    pixels, all_grids = (torch.as_tensor(output[name]) for name in MEDIA_FIELDS[kind])
    grids = all_grids.split_with_sizes(grid_counts)
    yield from zip(pixels.split_with_sizes([int(rows.prod(-1).sum()) for rows in grids]), grids, strict=True)
