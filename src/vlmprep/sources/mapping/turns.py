"""Turns as sources spell them, to plain messages whose content is one string with tags."""

from typing import Any

from vlmprep.core.conversation import REASONING_FIELDS, Message
from vlmprep.core.limits import MAX_NESTING
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.sources.containers.record import describe, malformed
from vlmprep.sources.mapping.layouts.layout import as_list, is_blank, unstring

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "tool_response"), "tool"),
}
_PART_KINDS = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
}
_KEPT_FIELDS = ("tool_call_id", "name", "reasoning_content")

MediaParts = dict[str, list[dict[str, Any]]]
"""The typed parts that were turned into tags, by kind and in order."""


def plain_message(turn: Any, media: MediaParts) -> Message:
    if not isinstance(turn, dict):
        raise malformed(f"a turn is {describe(turn)}, not an object with a role and content")
    if not (("role" in turn and "content" in turn) or ("from" in turn and "value" in turn)):
        turn = {str(name).strip().lower(): value for name, value in turn.items()}
        if turn.keys().isdisjoint(("content", "value", "tool_calls")):
            raise malformed(f"a turn has the fields {', '.join(turn)}. Put its text in content or value")
    spelled = turn.get("role") or turn.get("from")
    name = str(spelled).strip().lower()
    if name not in _ROLES:
        raise BadRow(
            Reason.UNKNOWN_ROLE, f"a turn's role is {spelled!r}. Use system, user, assistant or tool"
        )
    content = turn.get("value") if turn.get("content") is None else turn["content"]
    calls = turn.get("tool_calls")
    if name in ("function_call", "tool_call"):
        content, calls = "", [{"type": "function", "function": call} for call in as_list(content)]
    if _ROLES[name] == "assistant" and len(turn) > 2 and 0 in (turn.get("loss"), turn.get("weight")):
        raise malformed("an answer is marked as not to be trained on, and the trainer trains on every answer")
    message: Message = {
        "role": _ROLES[name],
        "content": content if isinstance(content, str) else _text(content, media),
    }
    if len(turn) > 2:
        message |= {field: turn[field] for field in _KEPT_FIELDS if isinstance(turn.get(field), str)}
        for field in REASONING_FIELDS[1:]:
            if isinstance(turn.get(field), str) and turn[field] and not message.get("reasoning_content"):
                message["reasoning_content"] = turn[field]
    if not is_blank(calls):
        message["tool_calls"] = objects(calls, "tool_calls")
    return message


def _text(content: Any, media: MediaParts) -> str:
    if is_blank(content):
        return ""
    if isinstance(content, str | int | float):
        return str(content)
    if isinstance(content, list) and not any(isinstance(part, list) for part in content):
        return "".join(_text(part, media) for part in content)
    if not isinstance(content, dict):
        raise malformed(f"a turn's content is {describe(content)}, not text or a list of parts")
    stated = content.get("type") or next(
        (name for name in _PART_KINDS if content.get(name) is not None), None
    )
    kind = _PART_KINDS.get(str(stated))
    if kind is None:
        raise malformed(f"a content part has the type {stated!r}. Only text, image and video can be stored")
    if kind == "text":
        if not isinstance(text := content.get("text") or content.get("value") or "", str):
            raise malformed(f"a text part holds {describe(text)}")
        return text
    media[kind].append(content)
    return f"<{kind}>"


def objects(value: Any, name: str) -> list[dict[str, Any]]:
    """Tool definitions or calls, without the null fields that Arrow adds to make structs alike."""
    items = [_without_nulls(unstring(item), MAX_NESTING) for item in as_list(value)]
    if not all(isinstance(item, dict) for item in items):
        raise malformed(f"{name} is not a list of objects")
    return items


def _without_nulls(value: Any, levels: int) -> Any:
    if levels == 0:
        raise BadRow(Reason.OVER_LIMIT, f"tools or tool calls are nested more than {MAX_NESTING} deep")
    if isinstance(value, dict):
        return {name: _without_nulls(item, levels - 1) for name, item in value.items() if item is not None}
    return [_without_nulls(item, levels - 1) for item in value] if isinstance(value, list) else value
