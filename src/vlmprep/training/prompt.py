"""Check an example, and render it with the processor's chat template."""

from typing import Any

from vlmprep.chat import ROLES, Part, is_media, parts_of, text_of
from vlmprep.training.example import Example


def render_prompt(example: Example, processor: Any) -> str:
    """The prompt, with one placeholder for each image and video. Raises ValueError for a bad example."""
    messages = example.conversation.messages
    _check_turns(messages, processor.tokenizer)
    example.check_tag_counts()
    prompt: str = processor.apply_chat_template(
        [turn | {"content": _template_content(turn["content"])} for turn in messages],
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


def _check_turns(messages: list[dict[str, Any]], tokenizer: Any) -> None:
    for turn in messages:
        if turn["role"] not in ROLES:
            raise ValueError(f"A turn has the role '{turn['role']}'. Use one of {', '.join(sorted(ROLES))}.")
    # `all_special_tokens` lacks those that only tokenizer.json marks as special.
    specials = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    for turn in messages:
        text = text_of(turn["content"])
        if found := next((token for token in specials if token in text), None):
            raise ValueError(f"The text holds the special token {found}. Remove it, or exclude the sample.")


def _check_videos(example: Example) -> None:
    for video in example.videos:
        if not video.images:
            raise ValueError("A video has no frames. Decode it again, or exclude the sample.")
        if len({frame.size for frame in video.images}) > 1:
            raise ValueError("A video has frames of several sizes. Resize them to one.")


def _template_content(content: Any) -> str | list[Part]:
    """Only text and bare tags, so that a part's own options and addresses have no effect."""
    parts = [
        {"type": part["type"]} if is_media(part) else {"type": "text", "text": part["text"]}
        for part in parts_of(content)
        if is_media(part) or isinstance(part.get("text"), str)
    ]
    # Templates often take nothing but a string for a system or tool turn.
    return parts if any(map(is_media, parts)) else "".join(part["text"] for part in parts)
