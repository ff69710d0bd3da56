"""Turns as sources spell them, to plain messages whose content is one string with tags."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from vlmprep.core.conversation import REASONING_FIELDS, Message, answer_marks
from vlmprep.core.limits import MAX_NESTING
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.sources.containers.record import Columns, UnclearRow, describe, malformed
from vlmprep.sources.mapping.layouts.layout import as_list, is_blank, unstring
from vlmprep.sources.mapping.media_columns import (
    USUAL_MEDIA_COLUMNS,
    clip_items,
    in_order_of_parts,
    items_of,
    looks_like,
    other_medium,
)
from vlmprep.sources.mapping.parts import Content, MediaParts, may_mark_media

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "tool_response"), "tool"),
}
_CALLING_ROLES = ("function_call", "tool_call")
_SPEAKER, _CONTENT = ("role", "from", "speaker"), ("content", "value", "parts", "text")
_KEPT_FIELDS = ("tool_call_id", "name", "reasoning_content")
_KNOWN_FIELDS = frozenset(
    {*_SPEAKER, *_CONTENT, *_KEPT_FIELDS, *REASONING_FIELDS, "tool_calls", "function_call"}
)
_JUDGES = re.compile(
    "correct|wrong|valid|good|bad|label|accept|reject|use|keep|error|mask|target|supervis|reward"
)


def plain_messages(turns: Iterable[Any], media: MediaParts, ignored: Collection[str] = ()) -> list[Message]:
    """Calls in a row, and the words before them, become one answer."""
    messages: list[Message] = []
    for turn in turns:
        role, message = _plain_message(turn, media, ignored)
        last = messages[-1] if role in _CALLING_ROLES and messages else {}
        if last.get("role") == "assistant" and last.get("loss") == message.get("loss"):
            last["tool_calls"] = last.get("tool_calls", []) + message.get("tool_calls", [])
        else:
            messages.append(message)
    return messages


def _plain_message(turn: Any, media: MediaParts, ignored: Collection[str]) -> tuple[str, Message]:
    """With its role as the source spells it."""
    if not isinstance(turn, dict):
        raise malformed(f"a turn is {describe(turn)}, not an object with a role and content")
    is_usual = ("role" in turn and "content" in turn) or ("from" in turn and "value" in turn)
    if not is_usual or len(turn) > 2:
        turn = {
            low: value for name, value in turn.items() if (low := str(name).strip().lower()) not in ignored
        }
        if turn.keys().isdisjoint((*_CONTENT, "tool_calls")):
            raise malformed(f"a turn has the fields {', '.join(turn)}. Put its text in content or value")
    spelled = turn.get("role") or turn.get("from") or turn.get("speaker")
    if (name := str(spelled).strip().lower()) not in _ROLES:
        raise BadRow(
            Reason.UNKNOWN_ROLE, f"a turn's role is {spelled!r}. Use system, user, assistant or tool"
        )
    role = _ROLES[name]
    given = turn.get("content", turn.get("value"))
    if (
        is_usual
        and len(turn) == 2
        and type(given) is str
        and name not in _CALLING_ROLES
        and not may_mark_media(given)
    ):
        return name, {"role": role, "content": given}

    given = next((turn[field] for field in _CONTENT if turn.get(field) is not None), None)
    content, calls = Content(media, role in ("user", "tool")), as_list(turn.get("function_call"))
    if name in _CALLING_ROLES:
        given, calls = None, as_list(given)
    others = {
        field: value for field, value in turn.items() if field not in _KNOWN_FIELDS and not is_blank(value)
    }
    text = _with_own_media(others, content, given) if others else content.text_of(given)
    message: Message = {"role": "tool" if content.has_results else role, "content": text}
    message |= {field: turn[field] for field in _KEPT_FIELDS if isinstance(turn.get(field), str)}
    thoughts = (*map(turn.get, REASONING_FIELDS), "\n".join(content.reasoning))
    if reasoning := next((each for each in thoughts if each and isinstance(each, str)), None):
        message["reasoning_content"] = reasoning
    calls = [{"type": "function", "function": call} for call in calls] + content.calls
    if calls := as_list(turn.get("tool_calls")) + calls:
        message["tool_calls"] = objects(calls, "tool_calls")
    if role == "assistant" and not _is_wanted(others):
        message["loss"] = False
    return name, message


def _with_own_media(fields: Columns, content: Content, given: Any) -> str:
    """A turn's text, with a tag for each medium in the turn's other fields."""
    own: MediaParts = {"image": [], "video": []}
    for name, value in fields.items():
        stated = USUAL_MEDIA_COLUMNS.get(name)
        for item in clip_items(value) if stated == "video" else items_of(value):
            if kind := stated if stated in own else looks_like(item):
                own[kind].append({kind: item})
            elif other := other_medium(name, item):
                raise malformed(f"a turn has {other} in {name}. To do without, add --ignore-column {name}")
    earlier = {kind: len(parts) for kind, parts in content.media.items()}
    text = content.text_of(given)
    for kind, parts in reversed(own.items()):
        if parts:
            content.media[kind][earlier[kind] :] = in_order_of_parts(
                content.media[kind][earlier[kind] :], parts
            )
            text = f"<{kind}>" * (len(parts) - text.count(f"<{kind}>")) + text
    return text


def _is_wanted(fields: Columns) -> bool:
    marks = answer_marks(fields)
    for name, value in fields.items():
        is_switch = name == "mask" or (_JUDGES.search(name) and (value == 0 or isinstance(value, bool)))
        if marks.get(name) not in (0, 1) and (name in marks or is_switch):
            raise UnclearRow(
                f"an answer has {name}: {describe(value)}, which is no mask that vlmprep can read. Write "
                f"loss: true or false, or add --ignore-column {name} to train on every answer"
            )
    return 0 not in marks.values()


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
