"""What is done to a row's question and answer, beyond reading them."""

from dataclasses import dataclass, field
from typing import Any

from vlmprep.core.conversation import Message
from vlmprep.core.expressions import Template
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.sources.containers.record import Columns, UnclearRow
from vlmprep.sources.mapping import choices
from vlmprep.sources.mapping.answers import exchanges
from vlmprep.sources.mapping.layouts.layout import is_blank
from vlmprep.sources.mapping.marks import Marked
from vlmprep.sources.mapping.templates import template

_LISTS_BY_NAME = ("answers", "captions", "label", "sentences", "caption_str", "reference_strs")


@dataclass(frozen=True)
class Task:
    question_column: str | None = None
    answer_column: str | None = None
    """Both are None where the row holds a whole conversation."""
    answers: str | None = None
    question_template: str | None = None
    answer_template: str | None = None
    image_template: str | None = None
    video_template: str | None = None
    choices: list[str] = field(default_factory=list)
    answer_is: str | None = None
    context_column: str | None = None
    """A text that goes before a multiple-choice question."""
    keeps_whole_rows: bool = True
    """Whether a row that shows its options already stays as it is."""

    def templates(self) -> dict[str, Template]:
        given = {name: getattr(self, f"{name}_template") for name in ("question", "answer", "image", "video")}
        return {name: template(f"--{name}-template", text) for name, text in given.items() if text}

    def variants(self, row: Columns) -> list[Columns]:
        """A row for each sample, with one answer to each question. Raises BadRow."""
        if not self.answer_column or (self.answer_template and not self.answers):
            return [row]
        question, answer = row.get(self.question_column or ""), row.get(self.answer_column)
        spelled = bool(self.answers) or self.answer_column in _LISTS_BY_NAME
        if isinstance(answer, str) and not spelled:
            return [row]
        if not isinstance(question, list) and isinstance(answer, list) and list in map(type, answer):
            raise UnclearRow(
                f"its {self.answer_column} is a list of lists. Spell it with --answer-template, as in "
                f"'{{{{ {self.answer_column} }}}}'"
            )
        return [
            row | ({self.question_column: asked} if self.question_column else {}) | {self.answer_column: each}
            for asked, each in exchanges(question, answer, self.answers, spelled)
        ]

    def rendered(self, row: Columns, marked: Marked) -> dict[str, str]:
        """The question and the answer, as far as templates give them."""
        return {
            name: each.render(row, _marked=marked, _answer_is=self.answer_is).strip()
            for name, each in self.templates().items()
            if name in ("question", "answer")
        }

    def media_names(self, row: Columns) -> Columns:
        """As columns that are called by their flags. Each line of a template's text is one name."""
        return {
            f"--{name}-template": list(filter(None, map(str.strip, each.render(row).splitlines())))
            for name, each in self.templates().items()
            if name in ("image", "video")
        }

    def last_exchange(self, row: Columns, messages: list[Message]) -> tuple[str, Any] | None:
        """The answer keeps its type, since 2 is an index sooner than "2" is."""
        if [turn["role"] for turn in messages[-2:]] != ["user", "assistant"]:
            return None
        given, text = row.get(self.answer_column or ""), messages[-1]["content"]
        return messages[-2]["content"], given if type(given) is int and str(given) == text else text

    def add_choices(self, row: Columns, messages: list[Message]) -> None:
        options = choices.options_of(row, self.choices)
        exchange = self.last_exchange(row, messages)
        if options and (
            not exchange or (isinstance(row.get(self.question_column or ""), list) and len(messages) > 2)
        ):
            raise BadRow(Reason.BAD_CHOICE, "it has options, and no single last question that they belong to")
        if not exchange or is_blank(exchange[1]):
            return
        question, answer = exchange
        if not question.strip() and not self.question_column:
            return  # Options would hide that the question is missing.
        if options and self.keeps_whole_rows and choices.stands_alone(question, answer, options):
            return
        context = row.get(self.context_column or "")
        if isinstance(context, str) and context.strip() not in question:
            question = f"{context.strip()}\n{question}"
        messages[-2]["content"] = choices.with_options(question, options) if options else question
        if options and not self.answer_template:
            messages[-1]["content"] = choices.full_answer(answer, options, self.answer_is)
