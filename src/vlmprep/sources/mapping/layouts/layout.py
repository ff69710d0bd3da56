"""What a layout is, and the helpers that layouts share."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vlmprep.core.rejects import BadRow
from vlmprep.sources.containers.record import parse_json

RawTurn = dict[str, Any]
"""A turn as the source spells it."""


@dataclass(frozen=True)
class Layout:
    name: str
    spellings: tuple[tuple[str, ...], ...]
    """Each set of columns that shows this layout."""
    turns: Callable[..., list[RawTurn]]
    """Takes the row's columns, then the value of each column of the spelling that was found."""
    last_resorts: tuple[tuple[str, ...], ...] = ()
    """Spellings that count only where no layout's usual ones are found. The first that fits is taken."""


def exchange(question: Any, answer: Any) -> list[RawTurn]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def as_turns(value: Any, role: str) -> list[RawTurn]:
    """A turn, a list of them, or else the content of one."""
    items = as_list(value) if isinstance(value, list | dict) else []
    is_turns = items and all(
        isinstance(each, dict) and not {"role", "from"}.isdisjoint(each) for each in items
    )
    return items if is_turns else [{"role": role, "content": value}]


def as_context(turns: list[RawTurn]) -> list[RawTurn]:
    """A history, whose answers are not trained on."""
    return [turn | {"loss": False} if isinstance(turn, dict) else turn for turn in turns]


def completed(prompt: list[RawTurn], completion: Any) -> list[RawTurn]:
    """Only the completion is trained on. One that starts with a question repeats the prompt."""
    turns = as_turns(completion, "assistant")
    if str(turns[0].get("role") or turns[0].get("from")).lower() in ("user", "human", "system"):
        prompt, turns = turns[:-1], turns[-1:]
    return as_context(prompt) + turns


def is_blank(value: Any) -> bool:
    """Null in any of its spellings: pandas writes NaN, and CSV an empty cell."""
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str | list | dict) and not value)


def unstring(value: Any) -> Any:
    """The list or object that a string holds, as JSON or as pandas prints it. Anything else stays."""
    if not (
        isinstance(value, str)
        and value.lstrip().startswith(("[", "{"))
        and value.rstrip().endswith(("]", "}"))
    ):
        return value
    try:
        return parse_json(value)
    except BadRow:
        pass
    try:
        return ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def as_list(value: Any) -> list[Any]:
    value = unstring(value)
    if is_blank(value):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def as_objects(value: Any) -> list[Any]:
    """A list of objects, also where `datasets` has stored it as one object of lists."""
    items = as_list(value)
    fields = items[0] if len(items) == 1 and isinstance(items[0], dict) else {}
    lengths = {len(values) if isinstance(values, list) else None for values in fields.values()}
    if len(lengths) != 1 or None in lengths:
        return items
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
