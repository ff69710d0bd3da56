"""Check an example, and render it with the processor's chat template."""

from typing import Any

from vlmprep.core.conversation import ROLES, Conversation, is_media, parts_of, plain_content
from vlmprep.models.families.family import ChatFormat
from vlmprep.training.example import Example


def render_prompt(example: Example, processor: Any, chat: ChatFormat) -> str:
    """The prompt, with one placeholder for each image and video. Raises ValueError for a bad example."""
    messages = example.conversation.messages
    _check_turns(example.conversation, chat)
    example.check_tag_counts()
    prompt: str = processor.apply_chat_template(
        [turn | {"content": plain_content(turn["content"])} for turn in messages],
        tools=example.conversation.tools,
        tokenize=False,
    )
    for kind, placeholder, count in (
        ("image", processor.image_token, len(example.images)),
        ("video", processor.video_token, len(example.videos)),
    ):
        if prompt.count(placeholder) != count:
            raise ValueError(
                f"The chat template renders {prompt.count(placeholder)} of {count} <{kind}> tags. "
                "Move the tags into user turns."
            )
    answers = [turn["content"] for turn in messages if turn["role"] == "assistant"]
    if not answers:
        raise ValueError("There is no assistant turn to learn from. Add one, or exclude the sample.")
    if any(is_media(part) for answer in answers for part in parts_of(answer)):
        raise ValueError("An answer holds an image or video. Move the tags into user turns.")
    _check_videos(example)
    return prompt


def _check_turns(conversation: Conversation, chat: ChatFormat) -> None:
    for turn in conversation.messages:
        if turn["role"] not in ROLES:
            raise ValueError(f"A turn has the role '{turn['role']}'. Use one of {', '.join(sorted(ROLES))}.")
    if found := chat.control_tokens_in(conversation.all_text()):
        raise ValueError(f"The text holds the special token {found[0]}. Remove it, or exclude the sample.")


def _check_videos(example: Example) -> None:
    for video in example.videos:
        if not video.images:
            raise ValueError("A video has no frames. Decode it again, or exclude the sample.")
        if len({frame.unturned_size for frame in video.images}) > 1:
            raise ValueError("A video has frames of several sizes. Resize them to one.")
