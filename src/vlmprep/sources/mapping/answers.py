"""Several answers to one question, or several captions of one image."""

from collections import Counter
from typing import Any

from vlmprep.sources.containers.record import malformed
from vlmprep.sources.mapping.layouts.layout import as_objects, is_blank, unstring

_TEXT_FIELDS = ("answer", "text", "raw", "caption", "sent", "sentence", "value")


def _text_of(item: Any) -> Any:
    if isinstance(item, dict) and "role" not in item and "type" not in item:
        return next((item[name] for name in _TEXT_FIELDS if name in item), item)
    return item


def answers_in(value: Any, spelled: bool) -> list[Any] | None:
    """None if `value` is no list of answers. With `spelled`, a string that spells a list is one."""
    if not isinstance(value := unstring(value) if spelled else value, list | tuple | dict):
        return None
    items = [_text_of(item) for item in as_objects(value)]
    if any(isinstance(item, dict | list) for item in items):
        return None  # Turns, or typed parts.
    return [item for item in items if not is_blank(item)]


def pick(answers: list[Any], how: str | None) -> list[Any]:
    """One answer for each sample. Those that differ only in case or outer spaces count as one."""
    forms = [str(answer).strip().casefold() for answer in answers]
    votes = Counter(forms)
    if how is None and len(votes) > 1:
        raise malformed(f"{len(answers)} answers to one question. Give --answers first, majority or each")
    chosen = list(votes) if how == "each" else [max(votes, key=votes.__getitem__)] if votes else []
    return [answers[0 if how == "first" else forms.index(form)] for form in chosen] or [None]


def exchanges(question: Any, answer: Any, how: str | None, spelled: bool) -> list[tuple[Any, Any]]:
    """The question and the answer of each sample that a row gives."""
    questions = unstring(question) if spelled else question
    if not (isinstance(questions, list) and questions and all(isinstance(each, str) for each in questions)):
        found = answers_in(answer, spelled)
        return [(question, each) for each in ([answer] if found is None else pick(found, how))]
    answers = as_objects(answer) if spelled or not isinstance(answer, str) else [answer]
    if len(questions) == 1 < len(answers):
        answers = [answers]
    if len(answers) != len(questions):
        return [(question, answer)]
    picked = [pick(answers_in(each, False) or [each], how) for each in answers]
    if all(len(each) == 1 for each in picked):
        return [(questions, [each[0] for each in picked])]
    return [(asked, each) for asked, several in zip(questions, picked, strict=True) for each in several]


class _Class(int):
    """A class's number, which prints as its name."""

    name: str

    def __str__(self) -> str:
        return self.name


def with_class_names(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [with_class_names(each, names) for each in value]
    if type(value) is not int or not 0 <= value < len(names):
        return None  # -1 is how `datasets` hides a label.
    named = _Class(value)
    named.name = names[value]
    return named
