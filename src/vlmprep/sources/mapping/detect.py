"""Working out a file's layout from its first rows."""

from dataclasses import replace
from itertools import combinations

from natsort import natsorted

from vlmprep.core.errors import UsageError
from vlmprep.options.declaring import flag
from vlmprep.options.groups import ReadingOptions
from vlmprep.sources.containers.record import Columns
from vlmprep.sources.mapping.accounting import medium_named_by
from vlmprep.sources.mapping.layouts import LAYOUTS
from vlmprep.sources.mapping.layouts.layout import as_objects, is_blank
from vlmprep.sources.mapping.layouts.question_answer import ANSWER_COLUMNS, QUESTION_COLUMNS
from vlmprep.sources.mapping.media_columns import USUAL_MEDIA_COLUMNS, holds_bytes, items_of, looks_like
from vlmprep.sources.mapping.numbered import NUMBERED_COLUMN
from vlmprep.sources.mapping.reading import Reading
from vlmprep.sources.mapping.row import Row
from vlmprep.sources.mapping.task import Task

_ANSWER_COLUMNS = {"answer", "answers", "response", "output", "completion"}
_ASKING_COLUMNS = (*QUESTION_COLUMNS, "prompt", "instruction")
_TEXT_FLAGS = "--conversation-column, --question-column with --answer-column, or --caption-column"


class NoLayout(UsageError):
    """No column holds a conversation."""


def detect(file: str, rows: list[Columns], features: dict[str, str], options: ReadingOptions) -> Reading:
    """`features` are the columns that the file itself marks as "image" or "video"."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    found = f"{file} has the columns {', '.join(columns)}."
    for setting in filter(lambda setting: setting.endswith("_column"), vars(options)):
        value = getattr(options, setting) if setting != "ignore_column" else None
        for name in [value] if isinstance(value, str) else value or ():
            if name.lower() not in columns:
                raise UsageError(f"{found} None is '{name}', which {flag(setting)} names.")
    ignored = [name.lower() for name in options.ignore_column]
    columns = [name for name in columns if name not in ignored]
    rows = [{name: row[name] for name in columns if name in row} for row in rows]
    templated = options.question_template or options.answer_template
    layout, text_columns = (
        _templated_text(found, columns, options)
        if templated
        else _named_text(options, columns) or _usual_text(found, rows, options)
    )
    named = {name.lower(): "image" for name in options.image_column}
    named |= {name.lower(): "video" for name in options.video_column}
    task = _task(layout, text_columns, options)
    named |= {f"--{kind}-template": kind for kind in ("image", "video") if kind in task.templates()}
    others = [name for name in columns if name not in text_columns]
    media = named or _media_columns(found, rows, features, others)
    reading = Reading(
        layout,
        text_columns,
        {name: kind for name, kind in media.items() if name not in ignored},
        bool(named or any(map(NUMBERED_COLUMN.fullmatch, media))),
        options.prompt,
        options.split_column and options.split_column.lower(),
        task=task,
        names_by_number=bool(named),
        ignored=ignored,
        kept=[name.lower() for name in options.keep_column],
        text_only=options.text_only,
        prefixes=list(options.strip_prefix),
    )
    return reading if named or options.text_only else _with_ids(reading, rows, others)


def _with_ids(reading: Reading, rows: list[Columns], columns: list[str]) -> Reading:
    """Where nothing else gives a row its media, an id such as `video_id: 4010069381` names a file."""
    shown = (row for each in rows for row in replace(reading, text_only=True).read_all(each))
    if any(isinstance(row, Row) and row.references() for row in shown):
        return reading
    for name in columns:
        if kind := next(filter(None, (medium_named_by(name, row.get(name)) for row in rows)), None):
            return replace(reading, media_columns=reading.media_columns | {name: kind}, names_by_number=True)
    return reading


def _task(layout: str, text_columns: list[str], options: ReadingOptions) -> Task:
    question = answer = None
    if len(text_columns) == 2:
        question, answer = (name or None for name in text_columns)
    elif layout == "caption":
        answer = text_columns[0]
    if options.answers and not answer:
        raise UsageError("--answers needs a column of answers or captions. Name it with --answer-column.")
    return Task(
        question,
        answer,
        options.answers,
        options.question_template,
        options.answer_template,
        options.image_template,
        options.video_template,
    )


def _templated_text(found: str, columns: list[str], options: ReadingOptions) -> tuple[str, list[str]]:
    """A side that has no template comes from its column. An empty name stands for no column."""
    if options.conversation_column or options.layout in ("messages", "turn-pairs"):
        raise UsageError("A template makes one question and one answer. To change a conversation, use --map.")

    def column(named: str | None, usual: tuple[str, ...]) -> str:
        return (named or next((name for name in usual if name in columns), "")).lower()

    question = column(options.question_column, _ASKING_COLUMNS)
    answer = column(
        options.answer_column or options.caption_column,
        (*ANSWER_COLUMNS, "response", "output", "completion", "caption", "captions", "sentences"),
    )
    if not (answer or options.answer_template):
        raise UsageError(f"{found} Name the answer with --answer-column or --answer-template.")
    if options.question_template or (question and not options.prompt):
        return "question-answer", [question, answer]
    return "caption", [answer]


def _named_text(options: ReadingOptions, columns: list[str]) -> tuple[str, list[str]] | None:
    question, answer = options.question_column, options.answer_column
    if sum(map(bool, (options.conversation_column, question or answer, options.caption_column))) > 1:
        raise UsageError(f"Give only one of {_TEXT_FLAGS}.")
    if question and not (
        answer := answer or next((name for name in ANSWER_COLUMNS if name in columns), None)
    ):
        raise UsageError("--question-column needs --answer-column.")
    if "question" in columns and options.caption_column not in (None, "question"):
        answer = options.caption_column
    if answer and not (question or options.prompt):
        question = next(
            (name for name in _ASKING_COLUMNS if name in columns and name != answer.lower()), None
        )
    if options.conversation_column:
        return "turn-pairs" if options.layout == "turn-pairs" else "messages", [
            options.conversation_column.lower()
        ]
    if question and answer:
        return "question-answer", [question.lower(), answer.lower()]
    return ("caption", [caption.lower()]) if (caption := options.caption_column or answer) else None


def _usual_text(found: str, rows: list[Columns], options: ReadingOptions) -> tuple[str, list[str]]:
    if options.layout and options.layout not in LAYOUTS:
        raise UsageError(f"--layout {options.layout} is not one of {', '.join(LAYOUTS)}.")
    present = {name for row in rows for name in row}
    filled = {name for row in rows for name, value in row.items() if not is_blank(value)}
    readings = [
        (layout.name, list(spelling))
        for layout in LAYOUTS.values()
        for spelling in layout.spellings
        if present.issuperset(spelling) and options.layout in (None, layout.name)
    ]
    readings = [reading for reading in readings if filled.issuperset(reading[1])] or readings
    # A caption beside a conversation is a note about it, not a second reading.
    readings = [reading for reading in readings if reading[0] != "caption"] or readings
    if not readings or (readings[0][0] == "caption" and filled & _ANSWER_COLUMNS and not options.layout):
        readings = _last_resort(rows, present, options) or readings
    if not readings:
        raise NoLayout(
            f"{found} None of them is a conversation that vlmprep knows. Name it with {_TEXT_FLAGS}. "
            "Nested rows need --map, and a CSV file needs a header."
        )
    if not options.layout and readings[0][0] == "caption" and (answers := filled & _ANSWER_COLUMNS):
        raise UsageError(
            f"{found} {readings[0][1][0]} may be a caption, or the question that {min(answers)} answers. "
            "Give --caption-column, or --question-column with --answer-column."
        )
    if len(readings) > 1:
        either = " or as ".join(f"{name} ({', '.join(columns)})" for name, columns in readings)
        raise UsageError(f"{found} It can be read as {either}. Choose with --layout, or with {_TEXT_FLAGS}.")
    return readings[0]


def _last_resort(
    rows: list[Columns], present: set[str], options: ReadingOptions
) -> list[tuple[str, list[str]]]:
    def fits(layout: str, spelling: tuple[str, ...]) -> bool:
        if not present.issuperset(spelling) or options.layout not in (None, layout):
            return False
        pairs = (pair for row in rows for pair in as_objects(row.get(spelling[0])))
        return layout != "turn-pairs" or any(isinstance(pair, dict) and "answer" in pair for pair in pairs)

    spellings = ((each.name, spelling) for each in LAYOUTS.values() for spelling in each.last_resorts)
    return [(layout, list(spelling)) for layout, spelling in spellings if fits(layout, spelling)][:1]


def _media_columns(
    found: str, rows: list[Columns], features: dict[str, str], columns: list[str]
) -> dict[str, str]:
    def kinds(column: str, row: Columns) -> set[str]:
        stated = media.get(column, "either")
        items = items_of(row.get(column))
        return {kind for item in items if (kind := looks_like(item) if stated == "either" else stated)}

    media = USUAL_MEDIA_COLUMNS | features
    media |= {name: "either" for name in columns if name.endswith(("_file_name", "_file_names"))}
    # A number under `frames` is a count, not a video.
    media = {
        name: kind for name, kind in media.items() if not any(type(row.get(name)) is int for row in rows)
    }
    if not any(kinds(name, row) for name in media for row in rows):
        others = (name for name in columns if name not in media and name != "id")
        media |= {name: "either" for name in list(others) if any(kinds(name, row) for row in rows)}
    if any(holds_bytes(row.get(name)) for name in ("image", "images", "video") for row in rows):
        # Beside the media themselves, these only say where they came from.
        origins = (name for name in list(media) if name.endswith(("_path", "_url", "file_name")))
        for name in origins:
            if all(
                kinds(name, row) <= kinds("image", row) | kinds("images", row) | kinds("video", row)
                for row in rows
            ):
                del media[name]
    numbered = natsorted(filter(NUMBERED_COLUMN.fullmatch, columns))
    if any(name in media for name in numbered):
        media = {name: kind for name, kind in media.items() if name not in numbered}
        media |= dict.fromkeys(numbered, "image")
    for first, second in combinations([name for name in columns if name in media], 2):
        if first in numbered and second in numbered:
            continue
        if kind := next((kind for row in rows for kind in kinds(first, row) & kinds(second, row)), None):
            raise UsageError(
                f"{found} Both {first} and {second} hold {kind}s. Name the one to use with "
                f"--{kind}-column, or repeat the flag to use several in that order."
            )
    return media
