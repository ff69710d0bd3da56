"""Outlining a prompt once for all the conversations that differ only in their words.

A skeleton is a conversation with a numbered blank for each run of text. It keeps the roles, the tags and
the white space around them, so a template makes the same of it as of the conversation, unless the text
holds something that the template looks for.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Generic, TypeVar

from vlmprep.core.conversation import Conversation
from vlmprep.core.problems import Problem
from vlmprep.models.counts.facts import TextCounts
from vlmprep.models.families.family import ChatFormat
from vlmprep.models.text.template import ChatTemplate

Outline = tuple[TextCounts, list[str]]
Found = TypeVar("Found", bound=Outline | None)
_Shape = tuple[tuple[str, str], ...]

_TAG = re.compile("(<image>|<video>)")
_EDGE = "\ue001"  # Of private use.
_MOST_SHAPES = 8192
_OF_SHAPE_ALONE = Problem.MEDIA_MOVED.bit


def _blank(number: int) -> str:
    return f"{_EDGE}{number}{_EDGE}"


def _as_format(text: str) -> str:
    pieces = text.replace("{", "{{").replace("}", "}}").split(_EDGE)
    return "".join(f"{{{piece}}}" if place % 2 else piece for place, piece in enumerate(pieces))


class Skeletons(Generic[Found]):
    def __init__(
        self, chat: ChatFormat, template: ChatTemplate, outline: Callable[[Conversation], Found]
    ) -> None:
        self._outline = outline
        self._outlined = lru_cache(_MOST_SHAPES)(self._outline_of_shape)
        marks = {*chat.control_tokens, *filter(self._matters, template.sought)}
        # Most marks share a first character, and a search for one character is the quickest.
        self._marks = {"<", "think>", _EDGE, *(mark for mark in marks if "<" not in mark and "[" not in mark)}
        self._bracketed = [mark for mark in marks if "[" in mark]

    def _matters(self, sought: str) -> bool:
        """Templates also look for 'image' or '.', but in a part's keys or a tool's name and not in text."""
        if "<" in sought:
            return True
        for text in (sought, f"{sought} a", f"a {sought}", f"a {sought} a") if sought.strip() else ():
            turns = [{"role": role, "content": text} for role in ("user", "assistant") * 2]
            if self._filled(*self._taken_apart(turns)) != self._outline(Conversation(turns)):
                return True
        return False

    @staticmethod
    def _taken_apart(turns: list[dict[str, str]]) -> tuple[_Shape, list[str]]:
        shape, texts = [], list[str]()
        for turn in turns:
            role, content = turn["role"], turn["content"]
            if role in ("user", "assistant"):
                pieces = _TAG.split(content) if "<" in content else [content]
                for place in range(0, len(pieces), 2):
                    if text := pieces[place].strip():
                        pieces[place] = pieces[place].replace(text, _blank(len(texts)), 1)
                        texts.append(text)
                content = "".join(pieces)
            shape.append((role, content))
        return tuple(shape), texts

    def _outline_of_shape(self, shape: _Shape) -> Outline | None:
        if any(_EDGE in content for role, content in shape if role not in ("user", "assistant")):
            return None
        outline: Outline | None = self._outline(
            Conversation([{"role": role, "content": text} for role, text in shape])
        )
        if not outline or outline[0].text_problems & ~_OF_SHAPE_ALONE:
            return None
        return outline[0], list(map(_as_format, outline[1]))

    def _filled(self, shape: _Shape, texts: list[str]) -> Outline | None:
        outline = self._outlined(shape)
        if outline is None:
            return None
        return outline[0], [form.format(*texts) for form in outline[1]]

    def outline(self, conversation: Conversation) -> Outline | Found:
        turns = conversation.messages
        if not conversation.tools and all(len(t) == 2 and type(t["content"]) is str for t in turns):
            shape, texts = self._taken_apart(turns)
            everything = "\n".join(texts)
            is_tame = not any(mark in everything for mark in self._marks) and not (
                "[" in everything and any(mark in everything for mark in self._bracketed)
            )
            if is_tame and (filled := self._filled(shape, texts)):
                return filled
        return self._outline(conversation)
