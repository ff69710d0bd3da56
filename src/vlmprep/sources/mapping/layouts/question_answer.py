"""A question column and an answer column. Two lists of one length are that many exchanges."""

from itertools import product
from typing import Any

from vlmprep.sources.containers.record import Columns, malformed
from vlmprep.sources.mapping.layouts.layout import Layout, RawTurn, as_turns, completed, exchange


def _turns(row: Columns, question: Any, answer: Any) -> list[RawTurn]:
    if (
        isinstance(answer, list | dict)
        and (turns := as_turns(answer, "assistant"))[0].get("content") is not answer
    ):
        return completed(as_turns(question, "user"), turns)
    questions, answers = (value if isinstance(value, list) else [value] for value in (question, answer))
    if len(questions) != len(answers):
        raise malformed(f"{len(answers)} answers to {len(questions)} question(s). Keep one answer for each")
    return [turn for pair in zip(questions, answers, strict=True) for turn in exchange(*pair)]


QUESTION_COLUMNS = ("question", "questions", "query", "problem")
ANSWER_COLUMNS = ("answer", "correct_choice_idx", "answer_idx", "answer_index", "answers", "label", "chosen")

LAYOUT = Layout(
    "question-answer", (("question", "answer"),), _turns, tuple(product(QUESTION_COLUMNS, ANSWER_COLUMNS))
)
