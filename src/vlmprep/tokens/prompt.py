"""A conversation's prompt, and its text counts."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import jinja2

from vlmprep.chat import ROLES, TAG, Conversation, Part, is_media, parts_of, text_of
from vlmprep.problems import Problem
from vlmprep.sample import Message
from vlmprep.tokens.facts import ImageFacts, TextCounts, VideoFacts
from vlmprep.tokens.tokenizer import TokenCounter

Arrange = Callable[[Any], Any]
"""Turns a turn's content into what an encoder hands to the chat template."""

Countable = tuple[Conversation, Sequence[ImageFacts], Sequence[VideoFacts]]

_SIZE_OPTIONS = ("min_pixels", "max_pixels", "total_pixels", "resized_width", "resized_height")
_SOURCE_FIELDS = frozenset({"image", "video", "image_url", "path"})


@dataclass(frozen=True, kw_only=True)
class ChatFormat:
    """How a model family spells a conversation."""

    turn_start: str
    """The control token that opens an answer's turn."""
    answer_start: str
    empty_reasoning: str = ""
    """Text that the template may put after `answer_start`, and that is not trained on."""
    answer_end: str
    after_answer: str = ""
    """One more token that is trained on, after `answer_end`."""
    image_token: str
    video_token: str
    video_ends_in_markup: bool = False
    """Whether a video's expansion closes with one token that holds no pixels."""
    unsupervised: tuple[str, ...] = ()
    """Tokens that Bridge never trains on, even inside an answer."""
    control_tokens: tuple[str, ...]
    template: str
    """With `control_tokens`, this stands in when the processor's files can't be had."""


class Prompts(Protocol):
    """The text side of a processor."""

    def count_all(self, samples: Sequence[Countable]) -> list[TextCounts]:
        """Much faster for many samples at once than for each alone."""

    def count(
        self, conversation: Conversation, images: Sequence[ImageFacts], videos: Sequence[VideoFacts]
    ) -> TextCounts:
        return self.count_all([(conversation, images, videos)])[0]

    def spans(self, conversation: Conversation) -> list[tuple[str, bool]]:
        """The prompt in pieces, each with whether it is trained on."""

    def control_tokens_in(self, text: str) -> list[str]: ...

    def merges_with_marker(self, answer: str) -> bool: ...

    def count_text(self, text: str) -> int: ...


class TemplatePrompts(Prompts):
    """Counts by rendering the chat template, with each image and video left as one placeholder."""

    def __init__(
        self, chat: ChatFormat, template: jinja2.Template, counter: TokenCounter, arrange: Arrange
    ) -> None:
        self._chat = chat
        self._template = template
        self._counter = counter
        self._arrange = arrange
        self._marker = list(counter.encode(chat.answer_start))
        self._structural = (chat.turn_start, chat.answer_end, chat.image_token, chat.video_token)
        self._inert = next(token for token in counter.special if token not in self._structural)

    def count_text(self, text: str) -> int:
        return self._counter.count(text)

    def control_tokens_in(self, text: str) -> list[str]:
        return self._counter.find_special(text)

    def merges_with_marker(self, answer: str) -> bool:
        return self._marker_tokens(answer) < len(self._marker)

    def _marker_tokens(self, answer: str) -> int:
        """How many of the role marker's tokens stay as they are when `answer` follows."""
        if self._counter.by_word and not answer[:1].isspace():
            return len(self._marker)
        tokens = self._counter.encode(self._chat.answer_start + answer)
        pairs = enumerate(zip(self._marker, tokens, strict=False))
        return next((index for index, (alone, joined) in pairs if alone != joined), len(self._marker))

    def _render(self, messages: list[Message], tools: list[dict[str, Any]] | None) -> str:
        arranged = [message | {"content": self._arrange(message["content"])} for message in messages]
        return self._template.render(messages=arranged, tools=tools, add_generation_prompt=False)

    def spans(self, conversation: Conversation) -> list[tuple[str, bool]]:
        chat = self._chat
        first, *turns = self._render(conversation.messages, conversation.tools).split(chat.answer_start)
        spans = [(first, False)]
        for turn in turns:
            lead = chat.empty_reasoning if turn.startswith(chat.empty_reasoning) else ""
            answer, end, rest = turn.removeprefix(lead).rpartition(chat.answer_end + chat.after_answer)
            # The last end marker is the answer's own only if no other turn follows it.
            if (split := answer.find(chat.answer_end + chat.after_answer + "<|im_")) >= 0:
                answer, rest = answer[:split], answer[split + len(end) :] + end + rest
            spans += [(chat.answer_start + lead, False), (answer + end, True), (rest, False)]
        return spans

    def count_all(self, samples: Sequence[Countable]) -> list[TextCounts]:
        outlines = [self._outline(conversation) for conversation, _, _ in samples]
        lengths = iter(self._counter.count_all([text for _, texts in outlines for text in texts]))
        results = []
        for counts, texts in outlines:
            to_last_media, opening, *turns = islice(lengths, len(texts))
            results.append(
                counts._replace(
                    text_length=counts.text_length + opening + sum(turns),
                    supervised=counts.supervised + sum(turns[::2]),
                    first_answer=counts.first_answer + opening if turns else 0,
                    media_end=counts.media_end + to_last_media,
                )
            )
        return results

    def _outline(self, conversation: Conversation) -> tuple[TextCounts, list[str]]:
        """The counts without the tokens of some texts, and those texts.

        They are the prompt up to its last placeholder, the prompt up to its first answer, and then each
        answer and what follows it.
        """
        chat, messages = self._chat, conversation.messages
        image_tags, video_tags, problems = survey_turns(messages)
        unsupervised = 0
        if literal := self.control_tokens_in("\n".join([text_of(turn["content"]) for turn in messages])):
            problems |= self._literal_problems(literal)
            answers = "".join(text_of(turn["content"]) for turn in messages if turn["role"] == "assistant")
            unsupervised = answers.count(chat.turn_start) if chat.turn_start in chat.unsupervised else 0
            messages = self._defused(messages)
        try:
            prompt = self._render(messages, conversation.tools)
        except Exception:  # A template is a program, and may raise anything.
            return TextCounts(text_problems=problems | Problem.TEMPLATE_ERROR.bit), ["", ""]

        if (prompt.count(chat.image_token), prompt.count(chat.video_token)) != (image_tags, video_tags):
            problems |= Problem.MISPLACED_TAG.bit
        if any(_is_left_out(turn, prompt) for turn in messages if turn["role"] != "assistant"):
            problems |= Problem.TURN_IGNORED.bit

        before, *turns = prompt.split(chat.answer_start)
        texts, length, supervised, first_answer = [before], 0, -unsupervised, 0
        for turn in turns:
            answer, end, rest = turn.partition(chat.answer_end)
            unscored = self._marker_tokens(answer)
            if unscored < len(self._marker):
                problems |= Problem.ANSWER_STARTS_WITH_NEWLINE.bit
            if chat.empty_reasoning and answer.startswith(chat.empty_reasoning):
                unscored += self.count_text(chat.empty_reasoning)
            if not answer.removeprefix(chat.empty_reasoning).strip():
                problems |= Problem.EMPTY_ANSWER.bit
            if "<|" in answer:
                supervised -= sum(map(answer.count, chat.unsupervised))
                if chat.image_token in answer or chat.video_token in answer:
                    problems |= Problem.MEDIA_IN_ANSWER.bit
            supervised += (
                bool(end) - unscored + bool(chat.after_answer and rest.startswith(chat.after_answer))
            )
            first_answer = unscored if len(texts) == 1 else first_answer
            length += bool(end)
            texts += [chat.answer_start + answer, rest]
        if not turns:
            problems |= Problem.NO_ANSWER.bit

        last = max(prompt.rfind(chat.image_token), prompt.rfind(chat.video_token))
        ends_in_markup = chat.video_ends_in_markup and prompt.startswith(chat.video_token, last)
        counts = TextCounts(
            text_length=length,
            supervised=supervised,
            first_answer=first_answer,
            images_before_answer=before.count(chat.image_token),
            videos_before_answer=before.count(chat.video_token),
            image_tags=image_tags,
            video_tags=video_tags,
            media_end=int(last >= 0 and not ends_in_markup),
            text_problems=problems,
        )
        return counts, [prompt[: max(last, 0)], *texts]

    def _literal_problems(self, tokens: list[str]) -> int:
        chat, problems = self._chat, Problem.CONTROL_TOKEN.bit
        if chat.image_token in tokens or chat.video_token in tokens:
            problems |= Problem.PLACEHOLDER_IN_TEXT.bit
        if chat.answer_end in tokens:
            problems |= Problem.TURN_MARKER_IN_TEXT.bit
        return problems

    def _defused(self, messages: list[Message]) -> list[Message]:
        """Swap the text's structural tokens for another single token, so that only the template's remain."""
        text = json.dumps(messages)
        for token in self._structural:
            text = text.replace(token, json.dumps(self._inert)[1:-1])
        return list(json.loads(text))


def _is_left_out(turn: Message, prompt: str) -> bool:
    if turn["role"] == "user" or turn["role"] not in ROLES:
        return False
    return any(text_of([part]).strip() not in prompt for part in parts_of(turn["content"]))


def survey_turns(messages: list[Message]) -> tuple[int, int, int]:
    """The image tags, the video tags, and the problems that show without a tokenizer."""
    images = videos = problems = 0
    for turn in messages:
        content = turn["content"]
        if turn["role"] not in ROLES:
            problems |= Problem.UNKNOWN_ROLE.bit
        if isinstance(content, str) and not TAG.search(content):
            continue
        text_seen = False
        for part in parts_of(content):
            if not is_media(part):
                text_seen = text_seen or bool(str(part.get("text", "")).strip())
            else:
                images += part["type"] == "image"
                videos += part["type"] == "video"
                problems |= Problem.MEDIA_MOVED.bit if text_seen else 0
            if not _SOURCE_FIELDS.isdisjoint(part):
                problems |= Problem.EXTERNAL_MEDIA.bit
    return images, videos, problems


def size_options(conversation: Conversation, kind: str) -> list[str | None]:
    """For each image (or video) part in turn, the size options that it carries."""

    def options(part: Part) -> str | None:
        given = {name: int(part[name]) for name in _SIZE_OPTIONS if _is_size(part.get(name))}
        return json.dumps(given) if given else None

    parts = (part for turn in conversation.messages for part in parts_of(turn["content"]))
    return [options(part) for part in parts if part.get("type") == kind]


def _is_size(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < 2**31
