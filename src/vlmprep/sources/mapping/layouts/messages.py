"""A list of turns: Mantis, LLaVA, ShareGPT, Qwen-VL, LLaMA-Factory, TRL and OpenAI."""

from typing import Any

from vlmprep.sources.containers.record import Columns
from vlmprep.sources.mapping.layouts.layout import (
    Layout,
    RawTurn,
    as_context,
    as_objects,
    completed,
    is_blank,
)


def _turns(row: Columns, given: Any) -> list[RawTurn]:
    """Of preference data, only the preferred last answer is trained on."""
    turns = as_objects(given)
    if not turns or not isinstance(last := turns[-1], dict):
        return turns
    is_open = str(last.get("role") or last.get("from")).lower() in ("user", "human", "tool", "observation")
    if is_open and not is_blank(chosen := row.get("chosen") or row.get("completion")):
        return completed(turns, chosen)
    is_preferred = not is_blank(row.get("rejected") or row.get("rejected_response"))
    return [*as_context(turns[:-1]), last] if is_preferred else turns


LAYOUT = Layout(
    "messages",
    (("conversation",), ("conversations",), ("messages",), ("contents",)),
    _turns,
)
