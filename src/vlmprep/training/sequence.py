"""One sample as tokens, with the place and pixels of each image and video."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

IGNORE_LABEL = -100
MEDIA_FIELDS = {
    "image": ("pixel_values", "image_grid_thw"),
    "video": ("pixel_values_videos", "video_grid_thw"),
}
"""What transformers calls the pixels and grids of each kind."""


@dataclass(frozen=True, kw_only=True)
class MediaItem:
    kind: str
    start: int
    end: int
    """With `start`, the tokens that stand for it, markers and timestamps included."""
    visual_tokens: int
    pixels: torch.Tensor
    """The processor's patches, or a flat run of bytes from which a batch will make them."""
    grids: torch.Tensor
    """One row of (frames, height, width) in patches. Kimi has one for each chunk of a video."""


@dataclass(frozen=True)
class TokenSequence:
    ids: torch.Tensor
    supervised: torch.Tensor
    media: list[MediaItem]
    seconds_per_grid: list[float]
    """For each video, if the model asks for it (Qwen2.5-VL)."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def visual_tokens(self) -> int:
        return sum(item.visual_tokens for item in self.media)

    @property
    def labels(self) -> torch.Tensor:
        """At each position, the next token if that is supervised."""
        targets = self.ids.masked_fill(~self.supervised, IGNORE_LABEL)
        return torch.cat([targets[1:], targets.new_tensor([IGNORE_LABEL])])

    def cut(self, length: int | None) -> "TokenSequence":
        """At most `length` tokens, ending before any image or video that would not be whole."""
        if length is None or len(self) <= length:
            return self
        end = min([length, *(item.start for item in self.media if item.end > length)])
        media = [item for item in self.media if item.end <= end]
        videos = sum(item.kind == "video" for item in media)
        return TokenSequence(self.ids[:end], self.supervised[:end], media, self.seconds_per_grid[:videos])


def media_tensors(sequences: Iterable[TokenSequence]) -> dict[str, torch.Tensor]:
    """The pixels and grids of a batch, in the order of their tokens. A kind that is absent has no entry."""
    media = [item for sequence in sequences for item in sequence.media]
    tensors = {}
    for kind, (pixels, grids) in MEDIA_FIELDS.items():
        if items := [item for item in media if item.kind == kind]:
            tensors[pixels] = torch.cat([item.pixels for item in items]) if items[1:] else items[0].pixels
            tensors[grids] = torch.cat([item.grids for item in items])
    return tensors


def pad(row: torch.Tensor, length: int, value: int) -> torch.Tensor:
    return torch.cat([row, row.new_full((length - len(row),), value)])
