"""Qwen3-VL: images as in Qwen2-VL; a clip is resized as a whole, and has its times in the prompt."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vlmprep.tokens.facts import Ints
from vlmprep.tokens.families.family import ASSUMED_FPS
from vlmprep.tokens.families.qwen2_vl import TURNS_TEMPLATE, Qwen2VL, pixel_bounds
from vlmprep.tokens.processor_files import Config
from vlmprep.tokens.resize import smart_resize


class Qwen3VL(Qwen2VL):
    name = "Qwen3-VL"
    processor_classes = ("Qwen3VLProcessor",)
    hub_id = "Qwen3-VL"
    published = (
        {"patch_size": 16, "min_pixels": 65536, "max_pixels": 16777216},
        {"size": {"shortest_edge": 4096, "longest_edge": 25165824}},
    )
    chat = replace(Qwen2VL.chat, template=TURNS_TEMPLATE, video_ends_in_markup=True)
    fewest_frames = 2

    def __init__(self, image: Config, video: Config) -> None:
        super().__init__(image, {"patch_size": 16} | video)
        self._video_bounds = pixel_bounds({"size": video.get("size")}, 128 * 32 * 32, 768 * 32 * 32)
        self.resamples = video.get("do_sample_frames") is not False

    def video_tokens(
        self,
        frames: Ints,
        width: Ints,
        height: Ints,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
    ) -> Ints:
        # This video processor takes no pixel bounds from the call.
        factor, patch, least = self._video_factor, self.temporal_patch, self._video_bounds[0]
        most: Ints | int = self._video_bounds[1]
        if self._video.get("cap_pixels_per_frame"):
            frame_cap = self._video.get("max_video_tokens", 768) * self.patch_pixels
            count = np.maximum(frames, 1)
            most = np.maximum(np.minimum(frame_cap, most // count), int(least * 1.05)) * count
        growth = np.maximum(factor / np.maximum(np.minimum(width, height), 1), 1)
        width, height = (width * growth).astype(np.int64), (height * growth).astype(np.int64)
        rounded = np.rint(frames / patch) * patch
        size = smart_resize(width, height, factor, least, most, frames=frames, rounded_frames=rounded)
        return np.where(frames < patch, 0, self._tokens(frames, *size))

    def sampled_frames(self, frames: int) -> list[int]:
        if not self.resamples:
            return super().sampled_frames(frames)
        wanted = int(frames / ASSUMED_FPS * (self._video.get("fps") or 2))
        kept = min(max(wanted, self._video.get("min_frames", 4)), self._video.get("max_frames", 768), frames)
        return [round(position) for position in np.linspace(0, frames - 1, kept).tolist()]

    def video_markup(self, seconds: Sequence[float]) -> list[tuple[str, str]]:
        patches = (
            seconds[at : at + self.temporal_patch] for at in range(0, len(seconds), self.temporal_patch)
        )
        return [
            (f"<{(patch[0] + patch[-1]) / 2:.1f} seconds><|vision_start|>", "<|vision_end|>")
            for patch in patches
        ]
