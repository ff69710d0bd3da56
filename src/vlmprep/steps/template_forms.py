"""Reasoning and tool calls, in the form that the target's chat template trains on.

Templates differ: some read `reasoning_content` and some only the text, and some refuse a call whose
arguments are a string. Each form is tried on the template itself.
"""

from contextlib import suppress
from typing import Any

import orjson

from vlmprep.core.conversation import Conversation, tags_as_text
from vlmprep.core.problems import Problem
from vlmprep.core.sample import Message, Repair, Row
from vlmprep.models.text.prompts import Prompts
from vlmprep.models.text.turn_checks import END_OF_THINKING, THINK

_WORST_FIRST = (Problem.TEMPLATE_ERROR, Problem.REASONING_DOUBLED, Problem.REASONING_LOST)


def suit_template(row: Row, prompts: Prompts) -> list[Repair]:
    """Change `row.messages` only if the template then makes more of them."""

    def faults(messages: list[Message]) -> list[bool]:
        problems = prompts.template_problems(Conversation(messages, row.tools))
        return [bool(problems & problem.bit) for problem in _WORST_FIRST]

    repairs, least = [], faults(row.messages)
    for change, repair in (
        (_with_parsed_arguments, Repair.TOOL_ARGUMENTS_PARSED),
        (_with_reasoning_in_field, Repair.REASONING_MOVED),
        (_with_reasoning_in_text, Repair.REASONING_MOVED),
    ):
        if not any(least):
            break
        changed = [change(turn) if turn["role"] == "assistant" else turn for turn in row.messages]
        if changed != row.messages and (found := faults(changed)) < least:
            row.messages, least = changed, found
            repairs.append(repair)
    return repairs


def _with_reasoning_in_text(turn: Message) -> Message:
    reasoning = turn.get("reasoning_content", "").strip()
    if not reasoning or END_OF_THINKING in turn["content"] + reasoning:
        return turn
    rest = {name: value for name, value in turn.items() if name != "reasoning_content"}
    return rest | {"content": f"{THINK}\n{tags_as_text(reasoning)}\n{END_OF_THINKING}\n\n{turn['content']}"}


def _with_reasoning_in_field(turn: Message) -> Message:
    reasoning, end, answer = turn["content"].lstrip().partition(END_OF_THINKING)
    if not (end and reasoning.startswith(THINK)) or turn.get("reasoning_content"):
        return turn
    return turn | {"content": answer.lstrip(), "reasoning_content": reasoning.removeprefix(THINK).strip()}


def _with_parsed_arguments(turn: Message) -> Message:
    def parsed(call: dict[str, Any]) -> dict[str, Any]:
        if isinstance(function := call.get("function"), dict):
            return call | {"function": parsed(function)}
        with suppress(orjson.JSONDecodeError):
            if isinstance(text := call.get("arguments"), str):
                return call | {"arguments": orjson.loads(text or "{}")}
        return call

    return turn | {"tool_calls": list(map(parsed, turn["tool_calls"]))} if "tool_calls" in turn else turn
