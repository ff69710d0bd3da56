"""Working out a file's layout from its first rows."""

from itertools import combinations

from natsort import natsorted

from vlmprep.core.errors import UsageError
from vlmprep.options.declaring import flag
from vlmprep.options.groups import ReadingOptions
from vlmprep.sources.containers.record import Columns
from vlmprep.sources.mapping.layouts import LAYOUTS
from vlmprep.sources.mapping.layouts.layout import as_objects, is_blank
from vlmprep.sources.mapping.layouts.question_answer import ANSWER_COLUMNS, QUESTION_COLUMNS
from vlmprep.sources.mapping.media_columns import holds_bytes, items_of, looks_like
from vlmprep.sources.mapping.numbered import NUMBERED_COLUMN
from vlmprep.sources.mapping.reading import Reading
from vlmprep.sources.mapping.task import Task

_USUAL_MEDIA_COLUMNS = {
    **dict.fromkeys(("image", "images", "image_path", "image_paths", "image_url", "image_urls"), "image"),
    **dict.fromkeys(("video", "videos", "video_path", "video_paths", "video_url", "frames"), "video"),
    **dict.fromkeys(("file_name", "file_names"), "either"),
}
_ANSWER_COLUMNS = {"answer", "answers", "response", "output", "completion"}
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
    templated = options.question_template or options.answer_template
    layout, text_columns = (
        _templated_text(found, columns, options)
        if templated
        else _named_text(options) or _usual_text(found, rows, options)
    )
    columns = [name for name in columns if name not in map(str.lower, options.ignore_column)]
    named = {name.lower(): "image" for name in options.image_column}
    named |= {name.lower(): "video" for name in options.video_column}
    media = named or _media_columns(
        found, rows, features, [name for name in columns if name not in text_columns]
    )
    numbered = [name for name in media if NUMBERED_COLUMN.fullmatch(name)]
    by_number = {} if named else _numbers_as_names(rows, media)
    return Reading(
        layout,
        text_columns,
        media | by_number,
        bool(named or numbered),
        options.prompt,
        options.split_column and options.split_column.lower(),
        task=_task(layout, text_columns, options),
        names_by_number=bool(named or by_number),
    )


def _numbers_as_names(rows: list[Columns], media: dict[str, str]) -> dict[str, str]:
    """`video: 4010069381` names a clip, where no other column does. A 0 or a 1 is more likely a flag."""
    if any(items_of(row.get(name)) for name in media for row in rows):
        return {}
    return {
        name: name
        for name in ("image", "video")
        if any(type(value := row.get(name)) is int and value > 1 for row in rows)
    }


def _task(layout: str, text_columns: list[str], options: ReadingOptions) -> Task:
    question = answer = None
    if len(text_columns) == 2:
        question, answer = (name or None for name in text_columns)
    elif layout == "caption":
        answer = text_columns[0]
    if options.answers and not answer:
        raise UsageError("--answers needs a column of answers or captions. Name it with --answer-column.")
    return Task(question, answer, options.answers, options.question_template, options.answer_template)


def _templated_text(found: str, columns: list[str], options: ReadingOptions) -> tuple[str, list[str]]:
    """A side that has no template comes from its column. An empty name stands for no column."""
    if options.conversation_column or options.layout in ("messages", "turn-pairs"):
        raise UsageError("A template makes one question and one answer. To change a conversation, use --map.")

    def column(named: str | None, usual: tuple[str, ...]) -> str:
        return (named or next((name for name in usual if name in columns), "")).lower()

    question = column(options.question_column, (*QUESTION_COLUMNS, "prompt", "instruction"))
    answer = column(
        options.answer_column or options.caption_column,
        (*ANSWER_COLUMNS, "response", "output", "completion", "caption", "captions", "sentences"),
    )
    if not (answer or options.answer_template):
        raise UsageError(f"{found} Name the answer with --answer-column or --answer-template.")
    if options.question_template or (question and not options.prompt):
        return "question-answer", [question, answer]
    return "caption", [answer]


def _named_text(options: ReadingOptions) -> tuple[str, list[str]] | None:
    question, answer = options.question_column, options.answer_column
    if sum(map(bool, (options.conversation_column, question or answer, options.caption_column))) > 1:
        raise UsageError(f"Give only one of {_TEXT_FLAGS}.")
    if question and not answer:
        raise UsageError("--question-column needs --answer-column.")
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
            f"{found} None of them is a conversation that vlmprep knows. Name it with {_TEXT_FLAGS}."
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

    media = _USUAL_MEDIA_COLUMNS | features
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
