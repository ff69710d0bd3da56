"""TRL's `prompt` and `completion`, each a string or a list of turns."""

from typing import Any

from vlmprep.sources.containers.record import Columns
from vlmprep.sources.mapping.layouts.layout import Layout, RawTurn


def _side(value: Any, role: str) -> list[RawTurn]:
    if isinstance(value, list) and all(isinstance(turn, dict) and "role" in turn for turn in value):
        return value
    return [{"role": role, "content": value}]


def _turns(row: Columns, prompt: Any, completion: Any) -> list[RawTurn]:
    return _side(prompt, "user") + _side(completion, "assistant")


LAYOUT = Layout("prompt-completion", (("prompt", "completion"),), _turns)
