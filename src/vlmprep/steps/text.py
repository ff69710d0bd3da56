"""Making a row's text trainable: one tag for each image and video, and answers that the trainer can find."""

import re

import orjson

from vlmprep.core.conversation import TAG, tags_as_text
from vlmprep.core.nonsense import nonsense_in
from vlmprep.core.problems import Problem
from vlmprep.core.sample import BadRow, Message, Reason, Repair, Row
from vlmprep.models.text.prompts import Prompts
from vlmprep.models.text.turn_checks import after_reasoning
from vlmprep.sources.containers.record import not_utf8
from vlmprep.steps.template_forms import suit_template

_SHOWS_MEDIA = ("user", "tool")
_PLAINLY_TEXT = re.compile(
    r"```.*?```|`[^`\n]*`"
    r"|<(image|video)>(?=(?:(?!<\1>).)*</\1>)"
    r"|\b(?:the|an?|html5?(?:['\u2019]s)?)\s+['\"]?<(?:image|video)>(?=['\"]?\s+(?:tag|element)s?\b)",
    re.DOTALL | re.IGNORECASE,
)
_LEADING_NEWLINES = re.compile(r"\s*[\r\n]")
_FIXES = {
    Problem.UNFILLED_PLACEHOLDER: "Give the row objects, with a ref and a bbox for each, or use a template"
}


def repair_conversation(row: Row, prompts: Prompts) -> list[Repair]:
    """Mend `row.messages` in place. Raises BadRow."""
    try:
        everything = orjson.dumps([row.messages, row.tools]).decode()
    except orjson.JSONEncodeError:
        raise not_utf8() from None
    if tokens := prompts.control_tokens_in(everything):
        raise BadRow(Reason.CONTROL_TOKEN, f"the text holds {tokens[0]}, which the tokenizer would obey")
    repairs = _repair_answers(row.messages, prompts) + _repair_later_turns(row.messages) + _repair_tags(row)
    if any(sign in everything for sign in ("think>", '"reasoning_content"', '"tool_calls"')):
        repairs += suit_template(row, prompts)
    for problem, detail in nonsense_in(row.messages):
        raise BadRow(Reason(problem.code), f"{detail}. {_FIXES.get(problem, problem.fix[:-1])}")
    return repairs


def _repair_answers(messages: list[Message], prompts: Prompts) -> list[Repair]:
    answers = [turn for turn in messages if turn["role"] == "assistant"]
    if not answers:
        raise BadRow(Reason.NO_ANSWER, "there is no assistant turn")
    repairs = []
    for number, turn in enumerate(answers, 1):
        text = turn["content"]
        if not after_reasoning(text).strip() and not turn.get("tool_calls"):
            raise BadRow(
                Reason.NO_ANSWER,
                f"answer {number} is empty{' but for its reasoning' if text.strip() else ''}",
            )
        if not text[:1].isspace():
            continue
        if newlines := _LEADING_NEWLINES.match(text):
            text = text[newlines.end() :]
        if prompts.merges_with_marker(text):
            text = text.lstrip()
        if text != turn["content"]:
            turn["content"] = text
            repairs = [Repair.LEADING_NEWLINE_STRIPPED]
    return repairs


def _repair_later_turns(messages: list[Message]) -> list[Repair]:
    """A newline would merge with the role marker, by which Bridge finds the end of the answer before it."""
    repairs, answered = [], False
    for turn in messages:
        answered = answered or turn["role"] == "assistant"
        if answered and (newlines := _LEADING_NEWLINES.match(turn["content"])):
            turn["content"] = turn["content"][newlines.end() :]
            repairs = [Repair.LEADING_NEWLINE_STRIPPED]
    return repairs


def _repair_tags(row: Row) -> list[Repair]:
    repairs, tagged = [], [turn for turn in row.messages if TAG.search(turn["content"])]
    for turn in tagged:
        if any(sign in turn["content"] for sign in ("`", "</", "tag", "element")):
            text = _PLAINLY_TEXT.sub(lambda match: tags_as_text(match[0]), turn["content"])
            if text != turn["content"]:
                repairs.append(Repair.TEXT_TAG_ESCAPED)
            turn["content"] = text
    showing = [turn for turn in tagged if turn["role"] in _SHOWS_MEDIA]

    def missing(tag: str, items: int) -> int:
        return items - sum(turn["content"].count(tag) for turn in showing)

    images, videos = missing("<image>", len(row.images)), missing("<video>", len(row.clips))
    if not row.images and 0 < -images <= videos == len(row.clips):
        for turn in showing:
            turn["content"] = turn["content"].replace("<image>", "<video>")
        images, videos = 0, videos + images
        repairs.append(Repair.IMAGE_TAG_FOR_VIDEO)
    for kind, lacking, items in (("image", images, len(row.images)), ("video", videos, len(row.clips))):
        if lacking < 0:
            raise BadRow(Reason.MORE_TAGS_THAN_MEDIA, f"{items - lacking} <{kind}> tags, and {items} {kind}s")
        for turn in (
            turn for turn in tagged if turn["role"] not in _SHOWS_MEDIA and f"<{kind}>" in turn["content"]
        ):
            if lacking:
                raise BadRow(
                    Reason.MISPLACED_TAG,
                    f"a <{kind}> tag is in the {turn['role']} turn. Move it to a user turn",
                )
            turn["content"] = turn["content"].replace(f"<{kind}>", tags_as_text(f"<{kind}>"))
            repairs.append(Repair.TEXT_TAG_ESCAPED)
    if images or videos:
        first = next((turn for turn in row.messages if turn["role"] == "user"), None)
        if first is None:
            raise BadRow(Reason.MISPLACED_TAG, "there are media, and no user turn to show them in")
        first["content"] = "<image>" * images + "<video>" * videos + first["content"]
        repairs.append(Repair.TAGS_PREPENDED)
    return repairs
