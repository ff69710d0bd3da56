"""A conversation with its media: what the encoders and collates start from."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image

from vlmprep.chat import Conversation, Part, is_media, parse_conversation, parts_of
from vlmprep.shards.codec import usable_times, video_note
from vlmprep.tokens.thinning import UNSTATED_FPS


@dataclass(frozen=True)
class Encoded:
    data: bytes
    size: tuple[int, int]


Picture = Image.Image | Encoded


@dataclass(frozen=True)
class TimedFrames:
    images: list[Picture]
    timestamps: list[float]


@dataclass(frozen=True)
class Example:
    conversation: Conversation
    images: list[Picture]
    videos: list[TimedFrames]

    @classmethod
    def decode(cls, stored: Any) -> "Example":
        """Decode a StoredChat, or Megatron-Bridge's ChatMLSample."""
        return cls.open(stored).decoded()

    @classmethod
    def open(cls, stored: Any) -> "Example":
        """With only the headers of its pictures read."""
        conversation = parse_conversation(stored.conversation)
        if (tools := getattr(stored, "tools", None)) is not None:
            conversation = Conversation(conversation.messages, tools)
        videos = [
            _frames(frames, video_note(stored, index, "timestamps"))
            for index, frames in enumerate(stored.videos or [])
        ]
        return cls(conversation, [_image(image) for image in _as_list(stored.imgs)], videos)

    def decoded(self) -> "Example":
        videos = [TimedFrames(list(map(in_rgb, video.images)), video.timestamps) for video in self.videos]
        return Example(self.conversation, list(map(in_rgb, self.images)), videos)

    @classmethod
    def from_inline(cls, inline: Mapping[str, Any]) -> "Example":
        """Read NeMo Automodel's form, in which each content part holds its media."""
        conversation = parse_conversation(
            {"conversation": inline["conversation"], "tools": inline.get("tools")}
        )
        parts = media_parts(conversation)
        if empty := [part["type"] for part in parts if part.get(part["type"]) is None]:
            raise ValueError(f"A content part of type '{empty[0]}' needs its media under '{empty[0]}'.")
        return cls(
            conversation,
            [_image(part["image"]) for part in parts if part["type"] == "image"],
            [_frames(part["video"], part.get("timestamps")) for part in parts if part["type"] == "video"],
        ).decoded()

    def to_inline(self) -> dict[str, Any]:
        """Write NeMo Automodel's form."""
        self.check_tag_counts()
        media: dict[str, Iterator[Part]] = {
            "image": ({"type": "image", "image": image} for image in self.images),
            "video": ({"type": "video", "video": v.images, "timestamps": v.timestamps} for v in self.videos),
        }
        turns = [
            turn
            | {"content": [next(media[p["type"]]) if is_media(p) else p for p in parts_of(turn["content"])]}
            for turn in self.conversation.messages
        ]
        return {"conversation": turns, "tools": self.conversation.tools}

    def check_tag_counts(self) -> None:
        tags = [part["type"] for part in media_parts(self.conversation)]
        for kind, count in (("image", len(self.images)), ("video", len(self.videos))):
            if tags.count(kind) != count:
                raise ValueError(
                    f"The text has {tags.count(kind)} <{kind}> tags for {count} {kind}s. Give each one tag."
                )


def media_parts(conversation: Conversation) -> list[Part]:
    return [part for turn in conversation.messages for part in parts_of(turn["content"]) if is_media(part)]


def _as_list(images: Any) -> list[Any]:
    if images is None:
        return []
    return images if isinstance(images, list) else [images]


def _image(image: Any) -> Picture:
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, torch.Tensor):  # Energon's own decoders give channels first, from 0 to 1.
        return Image.fromarray((image * 255).round().byte().permute(1, 2, 0).numpy())
    if not isinstance(image, bytes):
        raise ValueError(f"An image is a {type(image).__name__}. Give a PIL image, or its encoded bytes.")
    with _decoding():
        return Encoded(image, Image.open(io.BytesIO(image)).size)


def in_rgb(picture: Picture) -> Image.Image:
    """By the steps of Megatron-Bridge's decoder, so that the same images fail."""
    with _decoding():
        image = Image.open(io.BytesIO(picture.data)) if isinstance(picture, Encoded) else picture
        image.load()
        return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's plugins raise many kinds, and Energon dies of a SyntaxError.
        raise ValueError(f"An image does not decode ({error}). Replace it, or exclude the sample.") from error


def _frames(frames: list[Any], timestamps: Any) -> TimedFrames:
    seconds = usable_times(timestamps, len(frames)) or [index / UNSTATED_FPS for index in range(len(frames))]
    return TimedFrames([_image(frame) for frame in frames], seconds)
