"""Why a row gives no sample, and what was changed in one that does."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from vlmprep.core.sample import Origin, readable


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
    BOXES_MOVED = "boxes_moved"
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
    HDR_TONE_MAPPED = "hdr_tone_mapped"
    PAGES_SPLIT = "pages_split"


class BadRow(Exception):
    """This row can't be saved. Any other exception means a broken environment, and fails the chunk."""

    def __init__(self, reason: Reason, detail: str, id: str | None = None) -> None:
        """`id` is for a row whose columns can't be read."""
        super().__init__(reason, detail, id)
        self.id = id
        self.reason = reason
        self.detail = detail

    def about(self, name: str, id: str | None = None) -> "BadRow":
        """The same fault, naming the file that has it."""
        return BadRow(self.reason, f"{name}: {self.detail}", id)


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
    key: str = ""
    """That of the sample, if it came as far as having one."""
    joined: tuple["Reject", ...] = ()
    """Those of the rows that had been joined to it."""

    def to_json(self) -> dict[str, Any]:
        detail = readable(self.detail[:2000])
        return {"id": self.id, "source": self.origin.to_json(), "reason": self.reason, "detail": detail}
