"""What the user says about the source."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Each field is the flag of the same name."""

    subset: tuple[str, ...] = ()
    split: tuple[str, ...] = ()
    revision: str | None = None
    media_root: tuple[str, ...] = ()
    layout: str | None = None
    conversation_column: str | None = None
    question_column: str | None = None
    answer_column: str | None = None
    caption_column: str | None = None
    image_column: tuple[str, ...] = ()
    video_column: tuple[str, ...] = ()
    split_column: str | None = None
    prompt: str | None = None
