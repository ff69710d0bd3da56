"""Which tokens of a prompt Bridge's collates for other families than Qwen train on.

They try three ways: the template's `{% generation %}` blocks, rendering the conversation up to each answer,
and scanning the tokens for markers. Each way may give up. If all do, the collate raises.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from os.path import commonprefix
from typing import NamedTuple

from vlmprep.core.conversation import Conversation, strings_in
from vlmprep.models.families.collated import CollatedChat
from vlmprep.models.text.counter import TokenCounter

Span = tuple[int, int]


class Answer(NamedTuple):
    """Places among the tokens: of its content, of the marker that ends it, and after that marker."""

    start: int
    end: int
    after: int


def _token_at(edges: list[int], place: int) -> int:
    """The first, if the character there takes several."""
    return bisect_left(edges, edges[bisect_right(edges, place) - 1])


class MaskSearch:
    """Tokens are held as a string with a character for each, so that runs of them can be searched for."""

    def __init__(
        self, chat: CollatedChat, counter: TokenCounter, conversation: Conversation, prompt: str
    ) -> None:
        self._chat, self._counter, self._conversation = chat, counter, conversation
        self._characters: dict[object, str] = {}
        ids, offsets = counter.locate(prompt)
        self.edges = [0, *(start for start, _ in offsets[1:]), len(prompt)]
        """Where each token begins in the prompt, and then the prompt's end."""
        self.whole = self._spelled(ids)
        self._start = self.tokens(chat.answer_start)
        self._ends = [self.tokens(end) for end in (chat.answer_end, *chat.other_ends)]
        self._others = [self.tokens(start) for start in chat.other_starts]
        self._answers = [at for at, turn in enumerate(conversation.messages) if turn["role"] == "assistant"]

    def _spelled(self, ids: list[int]) -> str:
        known = self._characters
        return "".join(known.setdefault(token, chr(len(known))) for token in ids)

    def tokens(self, text: str) -> str:
        return self._spelled(self._counter.locate(text)[0])

    def trained(
        self, blocks: list[Span] | None, first_turns: Callable[[int], str] | None
    ) -> list[Span] | None:
        """None if the collate raises.

        `blocks` are the template's, in characters. `first_turns` renders so many turns, if the collate can.
        """
        edges = self.edges
        marked = [(_token_at(edges, start), bisect_left(edges, end)) for start, end in blocks or []]
        if blocks is not None and self._chat.blocks_suffice:
            return marked
        found = first_turns and self._by_rendering(first_turns)
        if not found and self.text_holds_marker():
            return marked or None
        found = found or self._by_scanning()
        if marked:
            return marked + [(answer.end, answer.after) for answer in found if self._chat.trains_end]
        if not found:
            return None if blocks is None else []
        return [(self._past_opening(a), a.after if self._chat.trains_end else a.end) for a in found]

    def _past_opening(self, answer: Answer) -> int:
        start, opening = answer.start, self.tokens(self._chat.empty_reasoning)
        while opening and self.whole.startswith(opening, start, answer.end):
            start += len(opening)
        return start

    def _ends_within(self, tokens: str, start: int, limit: int) -> list[Answer]:
        """One for each place where an end marker is, in order. The first marker listed counts."""
        found: dict[int, Answer] = {}
        for marker in self._ends:
            for match in re.compile(re.escape(marker)).finditer(tokens, start, limit):
                found.setdefault(match.start(), Answer(start, *match.span()))
        return sorted(found.values())

    def _by_rendering(self, first_turns: Callable[[int], str]) -> list[Answer]:
        def shared(turns: int) -> int:
            if turns in (0, len(self._conversation.messages)):
                return len(self.whole) if turns else 0
            return len(commonprefix([self.tokens(first_turns(turns)), self.whole]))  # noqa: RUF071

        found = []
        for index in self._answers:
            try:
                start, limit = shared(index), shared(index + 1)
            except (AttributeError, KeyError, TypeError, ValueError):  # Any other error ends the collate.
                return []
            if (marker := self.whole.find(self._start, start)) >= 0:
                start = marker + len(self._start)
            elif not index or self._conversation.messages[index - 1]["role"] != "tool":
                return []
            if not (ends := self._ends_within(self.whole, start, limit)):
                return []
            found.append(ends[-1])
        return found

    def text_holds_marker(self) -> bool:
        turns = [turn | {"role": None} for turn in self._conversation.messages]
        texts = map(self.tokens, strings_in([turns, self._conversation.tools], keys=False))
        return any(marker in text for text in texts for marker in (self._start, *self._ends, *self._others))

    def _by_scanning(self) -> list[Answer]:
        tokens = self.whole + (self._ends[0] if self._chat.appends_end else "")
        if tokens.count(self._start) != len(self._answers):
            return []
        markers = list(re.finditer("|".join(map(re.escape, [self._start, *self._others])), tokens))
        limits = [*(marker.start() for marker in markers[1:]), len(tokens)]
        found = []
        for marker, limit in zip(markers, limits, strict=False):
            ends = self._ends_within(tokens, marker.end(), limit) if marker[0] == self._start else []
            if len(ends) > 1:
                return []
            found += ends
        return found
