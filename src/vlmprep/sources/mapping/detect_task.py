"""Finding a file's options, and stopping where its first rows would become nonsense."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from vlmprep.core.errors import UsageError
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.options.groups import ReadingOptions
from vlmprep.sources.containers.record import Columns, UnclearRow
from vlmprep.sources.mapping import choices
from vlmprep.sources.mapping.accounting import speaks_of_media
from vlmprep.sources.mapping.layouts.layout import is_blank
from vlmprep.sources.mapping.reading import Reading
from vlmprep.sources.mapping.row import Row
from vlmprep.sources.mapping.templates import condition

_CONTEXT_COLUMNS = ("hint", "context", "contexts", "passage", "passages", "paragraph", "article", "table")
_BOX_COLUMNS = ("bbox", "bboxes", "box", "boxes", "bounding_box", "region", "objects")
_ASKS_OF_OPTIONS = re.compile(r"\bof (the following|these)\b|\b(options|choices)\b", re.IGNORECASE)
_ASKS_OF_CONTEXT = re.compile(
    r"\b(the|this)( given| above| following| provided)? (passage|paragraph|article|hint)\b"
    r"|\b(to|on|from|given|read|using|per) the( given| above| provided)? context\b(?! of)"
    r"|\b(text|context) (above|below|provided)\b",
    re.IGNORECASE,
)
_ASKS_OF_BOX = re.compile(
    r"\bbounding box|\b(this|the (given|specified|marked|highlighted|selected)) (region|area|box)\b"
    r"|\b(region|area) (circled|marked|given)\b",
    re.IGNORECASE,
)
_SAMPLE_FIELDS = {
    *("key", "split", "subset", "images", "frames", "visual_tokens", "sequence_length", "supervised_tokens"),
    *("estimated", "verdict", "problems", "source_file", "source_row"),
}
_ASKS = re.compile(
    r"[?\uff1f]|^(what|which|how|describe|explain|name|identify|count|tell|list)\b|什么|多少|[哪吗]|^(请|描述)",
    re.IGNORECASE,
)
_COORDINATES = re.compile(r"\d\W{1,3}\d+\W{1,4}\d|<loc")


class _Case(NamedTuple):
    columns: Columns
    row: Row
    question: str
    answer: Any


def settle_task(file: str, reading: Reading, rows: list[Columns], options: ReadingOptions) -> Reading:
    """Raises UsageError."""
    for template in reading.task.templates().values():
        template.check(rows, file)
    reading = replace(reading, task=replace(reading.task, answer_is=options.answer_is))
    if options.where:
        names = dict.fromkeys(name for row in rows for name in row)
        reading = replace(reading, selecting=list(filter(condition(options.where).reads, names)))
    if clash := set(reading.kept) & _SAMPLE_FIELDS:
        raise UsageError(
            f"--keep-column {min(clash)} is a name that vlmprep's reports use. Rename it with --map."
        )
    cases = _cases(file, reading, rows)
    spare = [
        name for name, use in reading.column_uses(rows).items() if use in ("irrelevant", "kept", "label")
    ]
    reading = _with_choices(file, reading, rows, cases, options)
    for name in (name for name in spare if name != reading.task.context_column):
        if name in _CONTEXT_COLUMNS and _mostly([_needs_context(case, name) for case in cases], 0.2):
            raise _depends(file, name, f"--question-template '{{{{ {name} }}}}\\n{{{{ question }}}}'")
        if name in _BOX_COLUMNS and _mostly([_needs_box(case, name) for case in cases], 0.5):
            raise _depends(file, name, f"--question-template or --answer-template, and {{{{ box({name}) }}}}")
    is_guessed_caption = reading.layout == "caption" and not (
        options.caption_column or options.layout or options.prompt
    )
    if is_guessed_caption and _mostly([bool(_ASKS.search(str(case.answer))) for case in cases], 0.5):
        fix = "No column holds their answers, so there is nothing to train on."
        if spare:
            answer = "label" if "label" in spare else spare[-1]
            fix = f"Give --question-column with --answer-column, such as {answer}."
        raise UsageError(
            f"The column {reading.text_columns[0]} of {file} seems to hold questions. {fix} "
            "If they are captions, give --caption-column."
        )
    _require_clear(file, reading, rows)
    return reading


def _require_clear(file: str, reading: Reading, rows: list[Columns]) -> None:
    results = [result for row in rows for result in reading.read_all(row)]
    if unclear := next((each for each in results if isinstance(each, UnclearRow)), None):
        raise UsageError(f"The meaning of a row of {file} is unclear: {unclear.detail}.")
    read = [each for each in results if isinstance(each, Row)]
    if any(row.references() for row in read) or reading.text_only:
        return
    is_captions = reading.layout == "caption" and not reading.prompt
    if is_captions or _mostly(list(map(speaks_of_media, read)), 0.3):
        sign, for_text = (
            ("would be captions", "name its question and answer")
            if is_captions
            else ("speak of pictures", "add --text-only")
        )
        raise UsageError(
            f"The rows of {file} {sign}, and none of the columns {', '.join(rows[0])} names an image or a "
            f"clip. Give --image-column, --image-template or --video-template. For text alone, {for_text}."
        )


def _cases(file: str, reading: Reading, rows: list[Columns]) -> list[_Case]:
    """The rows that can be read. A fault of the command, which every row would repeat, stops the job."""
    cases, faults = [], []
    for columns in rows:
        result = next(iter(replace(reading, text_only=True).read_all(columns)), None)
        if isinstance(result, BadRow):
            faults.append(result)
        elif result and (exchange := reading.task.last_exchange(columns, result.messages)):
            cases.append(_Case(columns, result, *exchange))
    several = [fault for fault in faults if "--answers" in fault.detail]
    if 2 * len(several) > len(rows):
        if (column := reading.task.answer_column) in _BOX_COLUMNS:
            raise UsageError(
                f"The answer of {file} is a box. Give --answer-template '{{{{ box({column}) }}}}' for "
                f"two corners, or '{{{{ box({column}, \"xywh\") }}}}' for a corner and a size."
            )
        raise UsageError(
            f"The rows of {file} have several answers in {column}. Give --answers first, "
            "--answers majority, or --answers each for a sample with each. If they are one answer, give "
            "--answer-template."
        )
    if len(faults) == len(rows) and faults[0].reason is Reason.EXPRESSION_FAILED:
        raise UsageError(f"None of the first rows of {file} can be converted: {faults[0].detail}.")
    return cases


def _mostly(signs: list[bool], share: float) -> bool:
    return sum(signs) > share * len(signs)


def _depends(file: str, column: str, flag: str, *more: str) -> UsageError:
    ignoring = " ".join(f"--ignore-column {name}" for name in (column, *more))
    return UsageError(
        f"The text of {file} depends on the column {', '.join((column, *more))}, which would not be stored. "
        f"Use it with {flag}, or leave it out with {ignoring}."
    )


def _with_choices(
    file: str, reading: Reading, rows: list[Columns], cases: list[_Case], options: ReadingOptions
) -> Reading:
    task, named = reading.task, [name.lower() for name in options.choices_column]
    taken = {*reading.text_columns, *reading.media_columns, *map(str.lower, options.ignore_column)}
    present = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in taken]
    columns = named or choices.option_columns(present)
    is_plain = reading.layout != "caption" and task.answer_column and not task.answer_template
    if not columns:  # Options may first appear further down.
        late = ["choices"] if is_plain and "choices" not in taken else []
        return replace(reading, task=replace(task, choices=late))

    offered, faults = [], []
    for case in cases:
        try:
            if (found := choices.options_of(case.columns, columns)) and not is_blank(case.answer):
                offered.append((case, found))
        except BadRow as fault:
            faults.append((case, fault))
    unreadable = any(re.fullmatch(r"\w", str(case.answer)) for case, _ in faults)
    if task.answer_template and any(
        each.reads(name) for each in task.templates().values() for name in columns
    ):
        return replace(reading, task=replace(task, choices=named, keeps_whole_rows=False))
    if faults and not offered and (unreadable or named):
        ignoring = "" if named else f", or leave them out with --ignore-column {columns[0]}"
        raise UsageError(
            f"The options of {file}, in the column {', '.join(columns)}, can't be read: "
            f"{faults[0][1].detail}{ignoring}."
        )
    wanting = [
        (c, found) for c, found in offered if named or not choices.stands_alone(c.question, c.answer, found)
    ]
    pointing = [
        (c, found)
        for c, found in wanting
        if choices.readings(c.answer, found) or choices.names_a_letter(c.answer, found)
    ]
    if not named and not (is_plain and (2 * len(pointing) > len(wanting) or not (wanting or unreadable))):
        # An answer that spells its option needs the others only if the question speaks of them.
        needs = [
            bool(_ASKS_OF_OPTIONS.search(c.question))
            or ("text" not in choices.readings(c.answer, found) and (c, found) in pointing)
            for c, found in wanting
        ]
        if unreadable or _mostly(needs + [False] * (len(offered) - len(needs)), 0.2):
            raise _depends(
                file, columns[0], " ".join(f"--choices-column {name}" for name in columns), *columns[1:]
            )
        return reading
    kind = options.answer_is or choices.answer_kind([(case.answer, found) for case, found in wanting], file)
    context = next((name for name in _CONTEXT_COLUMNS[:2] if name in present and wanting), None)
    context = None if task.question_template else context
    return replace(
        reading,
        task=replace(
            task, choices=columns, answer_is=kind, context_column=context, keeps_whole_rows=not named
        ),
    )


def _needs_context(case: _Case, column: str) -> bool:
    context = case.columns.get(column)
    context = " ".join(map(str, context)) if isinstance(context, list) else context
    text = "\n".join(turn["content"] for turn in case.row.messages)
    if not isinstance(context, str) or " ".join(context.split())[:60] in " ".join(text.split()):
        return False
    if case.row.references():  # The passage may be what the image shows.
        return bool(_ASKS_OF_CONTEXT.search(case.question))
    return len(context) > 200 or column == "table" or bool(_ASKS_OF_CONTEXT.search(case.question))


def _needs_box(case: _Case, column: str) -> bool:
    text = "\n".join(turn["content"] for turn in case.row.messages)
    has_boxes = case.row.marked or _COORDINATES.search(text)
    return not (has_boxes or is_blank(case.columns.get(column))) and bool(_ASKS_OF_BOX.search(case.question))
