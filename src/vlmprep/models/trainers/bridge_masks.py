"""Where Bridge's Qwen collate takes the answers to be.

It has two ways to find them. The first renders the conversation up to each answer, and holds only if the
processor, left to its own sizes, gives the very tokens that are collated. The second scans the tokens for
role markers, and gives up if a marker is hidden or the text holds one. If neither works, the collate raises.
Both agree with the prompt's true structure in a plain conversation, which is then not even tokenized.
"""

import re
from functools import cache
from os.path import commonprefix

from vlmprep.core.conversation import ROLES, Conversation, strings_in, text_of
from vlmprep.core.problems import Problem
from vlmprep.models.counts.facts import TextCounts
from vlmprep.models.text.prompts import TemplatePrompts

UNMASKABLE = (
    Problem.TURN_MARKER_IN_TEXT,
    Problem.ANSWER_STARTS_WITH_NEWLINE,
    Problem.TURN_STARTS_WITH_NEWLINE,
    Problem.ANSWER_END_UNCLEAR,
)

Spans = list[tuple[int, int]]


@cache
def _patterns(turn_start: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """What plainly follows an answer, and a role marker that a newline hides."""
    marker = rf"{re.escape(turn_start)}(?:{'|'.join(sorted(ROLES))})\n"
    return re.compile(rf"\n(?:\Z|{marker}\S)"), re.compile(rf"{marker}\s*[\r\n]")


class BridgePrompts(TemplatePrompts):
    def _completed(
        self, counts: TextCounts, conversation: Conversation, texts: list[str], lengths: list[int]
    ) -> TextCounts:
        if not (turns := texts[1:]):
            # A template that marks answers gives an empty mask, which is not refused.
            unanswered = counts.text_problems & Problem.NO_ANSWER.bit and self.template.marks_answers
            if unanswered and not _Search(self, conversation).text_holds_marker():
                return counts._replace(found_by_rendering=1)
            return counts
        if self._is_plain(counts, conversation, turns):
            return counts
        problems = counts.text_problems
        try:
            search = _Search(self, conversation)
            rendered = search.by_rendering()
        except Exception:  # A template may refuse the start of a conversation that it takes as a whole.
            return counts._replace(text_problems=problems | Problem.TEMPLATE_ERROR.bit)
        scanned = search.by_scanning()
        if self.template.marks_answers:
            rendered = search.as_the_template_marks(with_newlines=bool(rendered or scanned))
        if not scanned:
            problems |= search.obstacle().bit
            counts = counts._replace(found_by_rendering=int(bool(rendered)))
        if spans := scanned or rendered:
            counts = counts._replace(supervised=search.supervised(spans), first_answer=spans[0][0])
        return counts._replace(text_problems=problems)

    def _is_plain(self, counts: TextCounts, conversation: Conversation, turns: list[str]) -> bool:
        first = next((turn for turn in conversation.messages if turn["role"] != "system"), None)
        marker = len(self.chat.answer_start)
        return (
            not counts.text_problems & (Problem.CONTROL_TOKEN.bit | Problem.UNKNOWN_ROLE.bit)
            and first is not None
            and first["role"] == "user"
            and "<tool_response>" not in text_of(first["content"])
            and not any(self.merges_with_marker(answer[marker:]) for answer in turns[::2])
            and all(map(_patterns(self.chat.turn_start)[0].match, turns[1::2]))
        )


class _Search:
    """Tokens are held as a string with a character for each, so that runs of them can be searched for."""

    def __init__(self, prompts: BridgePrompts, conversation: Conversation) -> None:
        self._prompts, self._conversation = prompts, conversation
        self._characters: dict[object, str] = {}
        self._prompt = prompts.render(conversation)
        self._whole = self._tokens(self._prompt)
        self._markers = {role: self._tokens(f"{prompts.chat.turn_start}{role}\n") for role in ROLES}
        self._end, self._newline = self._tokens(prompts.chat.answer_end), self._tokens("\n")
        self._answers = [at for at, turn in enumerate(conversation.messages) if turn["role"] == "assistant"]

    def _tokens(self, text: str) -> str:
        known = self._characters
        return "".join(
            known.setdefault(token, chr(len(known))) for token in self._prompts.counter.encode(text)
        )

    def _shared_with_first(self, turns: int) -> int:
        """How many tokens the prompt shares with that of its first turns."""
        if not turns:
            return 0
        start = Conversation(self._conversation.messages[:turns], self._conversation.tools)
        return len(commonprefix([self._tokens(self._prompts.render(start)), self._whole]))  # noqa: RUF071

    def _through_end(self, end: int, limit: int) -> int:
        return end + 1 + self._whole.startswith(self._newline, end + 1, limit)

    def by_rendering(self) -> Spans:
        spans, marker = [], self._markers["assistant"]
        for index in self._answers:
            start, limit = self._shared_with_first(index), self._shared_with_first(index + 1)
            if (found := self._whole.find(marker, start)) >= 0:
                start = found + len(marker)
            elif not index or self._conversation.messages[index - 1]["role"] != "tool":
                return []
            if (end := self._whole.rfind(self._end, start, limit)) < 0:
                return []
            spans.append((start, self._through_end(end, limit)))
        return spans

    def text_holds_marker(self) -> bool:
        turns = [
            turn | {"role": None, "content": self._prompts.arrange(turn["content"])}
            for turn in self._conversation.messages
        ]
        texts = (text for text in strings_in([turns, self._conversation.tools], keys=False) if "<|" in text)
        markers = (self._end, *self._markers.values())
        return any(marker in tokens for tokens in map(self._tokens, texts) for marker in markers)

    def by_scanning(self) -> Spans:
        whole, answer_marker = self._whole, self._markers["assistant"]
        if self.text_holds_marker() or whole.count(answer_marker) != len(self._answers):
            return []
        markers = list(re.finditer("|".join(map(re.escape, self._markers.values())), whole))
        spans = []
        for marker, limit in zip(markers, [*(each.start() for each in markers[1:]), len(whole)], strict=True):
            ends = whole.count(self._end, marker.end(), limit) if marker[0] == answer_marker else 0
            if ends > 1:
                return []
            if ends:
                spans.append((marker.end(), self._through_end(whole.find(self._end, marker.end()), limit)))
        return spans

    def as_the_template_marks(self, with_newlines: bool) -> Spans:
        """A `{% generation %}` block ends with the answer's end token. Its newline comes from the search."""
        inert = self._tokens(self._prompts.render(self._prompts.inert(self._conversation)))
        role, newline = re.escape(self._markers["assistant"][:-1]), re.escape(self._newline)
        answers = re.finditer(f"{role}{newline}?(.*?{re.escape(self._end)})", inert, re.DOTALL)
        return [(answer.start(1), answer.end(1) + with_newlines) for answer in answers]

    def supervised(self, spans: Spans) -> int:
        unsupervised = self._tokens("".join(self._prompts.chat.unsupervised))
        places = {place for start, end in spans for place in range(max(start, 1), end)}
        return sum(self._whole[place] not in unsupervised for place in places)

    def obstacle(self) -> Problem:
        """Why the scan gives up."""
        answer_markers = self._whole.count(self._markers["assistant"])
        if self.text_holds_marker() or answer_markers > len(self._answers):
            return Problem.TURN_MARKER_IN_TEXT
        if answer_markers < len(self._answers):
            return Problem.ANSWER_STARTS_WITH_NEWLINE
        if _patterns(self._prompts.chat.turn_start)[1].search(
            self._prompt, self._prompt.find(self._prompts.chat.answer_start)
        ):
            return Problem.TURN_STARTS_WITH_NEWLINE
        return Problem.ANSWER_END_UNCLEAR
