"""What vlmprep needs to know of a model's processor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from vlmprep.tokens.facts import Ints
from vlmprep.tokens.processor_files import Config
from vlmprep.tokens.prompt import ChatFormat

ASSUMED_FPS = 24
"""The rate that transformers assumes for frames that come without metadata."""


class Family(ABC):
    """Methods on sizes take and give arrays. A count of 0 means that the processor raises."""

    name: ClassVar[str]
    processor_classes: ClassVar[tuple[str, ...]]
    hub_id: ClassVar[str]
    """A pattern for the Hub ids of the family's models."""
    published: ClassVar[tuple[Config, Config]] = {}, {}
    """The published image and video settings, where they differ from transformers' defaults."""
    encoders: ClassVar[tuple[str, ...]]
    """The encoders that can train it, the default first."""
    chat: ClassVar[ChatFormat]
    fewest_frames: ClassVar[int] = 1
    frame_pixels: int
    """The most pixels of a video frame that training makes use of."""

    patch_pixels: int
    """The pixels of a frame that one token covers."""
    temporal_patch: int
    image_bounds: tuple[int, int]
    """The least and the most pixels of an image, in a family that takes such bounds."""
    resamples = False

    @abstractmethod
    def __init__(self, image: Config, video: Config) -> None: ...

    @abstractmethod
    def image_tokens(
        self, width: Ints, height: Ints, min_pixels: int | None = None, max_pixels: int | None = None
    ) -> Ints: ...

    @abstractmethod
    def video_tokens(
        self,
        frames: Ints,
        width: Ints,
        height: Ints,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
    ) -> Ints: ...

    def sampled_frames(self, frames: int) -> list[int]:
        """The frames that the processor keeps when it is given no metadata."""
        return list(range(frames))

    def video_markup(self, seconds: Sequence[float]) -> list[tuple[str, str]]:
        """The text before and after each temporal patch of frames with these times."""
        return []
