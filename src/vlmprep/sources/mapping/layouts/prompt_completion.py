"""TRL's `prompt` and `completion`, each a string or a list of turns."""

from typing import Any

from vlmprep.sources.containers.record import Columns
from vlmprep.sources.mapping.layouts.layout import Layout, RawTurn, as_turns, completed


def _turns(row: Columns, prompt: Any, completion: Any) -> list[RawTurn]:
    return completed(as_turns(prompt, "user"), completion)


LAYOUT = Layout(
    "prompt-completion", (("prompt", "completion"),), _turns, (("prompt", "chosen"), ("prompt", "response"))
)
