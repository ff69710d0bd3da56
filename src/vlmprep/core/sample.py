"""The vocabulary: a row as its source gives it, and the sample or reject that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

SPLITS = ("train", "val", "test")

Message = dict[str, Any]
"""One turn: `role` and `content`, and for tool use also `tool_calls`, `tool_call_id` or `name`."""

MediaRef = str | bytes
"""A path under a media root, or the content of the file."""


def readable(name: str) -> str:
    """A file's name may be no valid Unicode, which JSON and Parquet can't hold."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class StoredFrames:
    """What a dataset says of frames that it has chosen from a clip already."""

    timestamps: tuple[float, ...] | None = None
    clip: str = ""
    start_seconds: float = 0.0
    duration: float | None = None
    source_fps: float | None = None
    frozen: bool = False
    """Whether they are to keep their number and their size."""


@dataclass(frozen=True)
class Clip:
    """A video that a row names: a file, a folder of frames, or a list of frames."""

    source: MediaRef | tuple[MediaRef, ...]
    start_seconds: float | None = None
    end_seconds: float | None = None
    name: str = ""
    """The file name of inline content, where the source gives one."""
    fps: float | None = None
    """The rate at which a sequence of frames was taken, where the row states it."""
    unclear_fps: float | None = None
    """A rate that may also be that of the video which the frames were taken from."""
    stored: StoredFrames | None = None


@dataclass(frozen=True)
class Box:
    """A box's corners, or a point, in the pixels of an image's file before any turning."""

    numbers: tuple[float, ...]
    image: int = 0
    scale: float | None = None
    """What stands for a whole side, where the numbers are not pixels."""


@dataclass
class Row:
    """A conversation and the media that its `<image>` and `<video>` tags stand for."""

    messages: list[Message]
    images: Sequence[MediaRef] = ()
    clips: Sequence[Clip] = ()
    tools: list[dict[str, Any]] | None = None
    split: str | None = None
    subset: str | None = None
    """Both are the source's own names. None leaves it to the row's file."""
    marked: Sequence[Box | str] = ()
    """The boxes, and the names of objects, that marks in the text stand for until the target spells them."""
    repairs: Sequence[str] = ()
    """Those made while it was read."""

    def references(self) -> list[MediaRef]:
        """Every image, clip and listed frame."""
        sources = (clip.source if isinstance(clip.source, tuple) else (clip.source,) for clip in self.clips)
        return [*self.images, *(reference for source in sources for reference in source)]


@dataclass(frozen=True)
class Origin:
    """Where a row stands in its source."""

    file: str
    row: int
    line: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {"file": readable(self.file), "row": self.row} | ({"line": self.line} if self.line else {})


@dataclass(frozen=True)
class Picture:
    """An encoded image that the trainer sees as it is meant to be seen."""

    data: bytes
    width: int
    height: int


@dataclass
class Video:
    """JPEG frames of one size. Timestamps are seconds from `start_seconds`."""

    frames: list[bytes]
    timestamps: list[float] | None
    clip: str
    start_seconds: float
    duration: float | None
    source_fps: float | None


@dataclass
class Sample:
    id: str | None
    origin: Origin
    messages: list[Message]
    images: list[Picture] = field(default_factory=list)
    videos: list[Video] = field(default_factory=list)
    tools: list[dict[str, Any]] | None = None
    repairs: list[str] = field(default_factory=list)
    box_grids: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each image that has boxes, the width and height that their numbers count in."""


class Reason(StrEnum):
    """Why a row was rejected."""

    MALFORMED_ROW = "malformed_row"
    OVER_LIMIT = "over_limit"
    MISSING_MEDIA = "missing_media"
    UNSAFE_PATH = "unsafe_path"
    REMOTE_MEDIA = "remote_media"
    BROKEN_IMAGE = "broken_image"
    BROKEN_VIDEO = "broken_video"
    DECODE_TIMEOUT = "decode_timeout"
    DECODER_CRASH = "decoder_crash"
    BAD_TIME_RANGE = "bad_time_range"
    MORE_TAGS_THAN_MEDIA = "more_tags_than_media"
    MISPLACED_TAG = "misplaced_tag"
    UNKNOWN_ROLE = "unknown_role"
    NO_ANSWER = "no_answer"
    CONTROL_TOKEN = "control_token"
    OVER_BUDGET = "over_budget"
    UNFILLED_PLACEHOLDER = "unfilled_placeholder"
    AUDIO_NOT_STORED = "audio_not_stored"
    EMPTY_QUESTION = "empty_question"
    ANSWER_BEFORE_QUESTION = "answer_before_question"
    BAD_CHOICE = "bad_choice"
    BAD_BOX = "bad_box"
    EXPRESSION_FAILED = "expression_failed"
    MAP_FAILED = "map_failed"


MEDIA_REASONS = frozenset(
    {
        Reason.MISSING_MEDIA,
        Reason.BROKEN_IMAGE,
        Reason.BROKEN_VIDEO,
        Reason.DECODE_TIMEOUT,
        Reason.DECODER_CRASH,
    }
)
"""Rejects that restoring or replacing a media file can cure."""


class Repair(StrEnum):
    """What was changed in a row, or is worth knowing about it."""

    TAGS_PREPENDED = "tags_prepended"
    IMAGE_TAG_FOR_VIDEO = "image_tag_for_video"
    NUMBERED_TAGS_BOUND = "numbered_tags_bound"
    BOXES_FILLED = "boxes_filled"
    TEXT_TAG_ESCAPED = "text_tag_escaped"
    LEADING_NEWLINE_STRIPPED = "leading_newline_stripped"
    REASONING_MOVED = "reasoning_moved"
    TOOL_ARGUMENTS_PARSED = "tool_arguments_parsed"
    EXIF_ORIENTATION_APPLIED = "exif_orientation_applied"
    TRANSPARENCY_ON_WHITE = "transparency_on_white"
    SCALED_TO_8_BIT = "scaled_to_8_bit"
    ASPECT_RATIO_PADDED = "aspect_ratio_padded"
    METADATA_REMOVED = "metadata_removed"
    FIRST_FRAME_TAKEN = "first_frame_taken"
    IMAGES_SHRUNK = "images_shrunk"
    FRAMES_SHRUNK = "frames_shrunk"
    FRAMES_THINNED = "frames_thinned"
    TURNS_REMOVED = "turns_removed"
    HDR_NOT_TONE_MAPPED = "hdr_not_tone_mapped"
    PIXEL_BOXES_MAY_BE_STALE = "pixel_boxes_may_be_stale"


class BadRow(Exception):
    """This row can't be saved. Any other exception means a broken environment, and fails the chunk."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def about(self, name: str) -> "BadRow":
        """The same fault, naming the file that has it."""
        return BadRow(self.reason, f"{name}: {self.detail}")


@dataclass(frozen=True)
class Removed:
    """A stored sample that a curated dataset lacks."""

    key: str
    id: str | None
    reason: str
    detail: str
    twin: str | None = None
    reject: "Reject | None" = None
    """Set if it could not be saved, and None if the user asked to leave it out."""

    def to_json(self) -> dict[str, Any]:
        detail = readable(self.detail[:2000])
        return {"key": self.key, "id": self.id, "reason": self.reason, "detail": detail, "twin": self.twin}


@dataclass(frozen=True)
class Reject:
    id: str | None
    origin: Origin
    reason: Reason
    detail: str

    def to_json(self) -> dict[str, Any]:
        detail = readable(self.detail[:2000])
        return {"id": self.id, "source": self.origin.to_json(), "reason": self.reason, "detail": detail}
