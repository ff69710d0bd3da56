"""The columns that no other use accounts for. Each is plainly irrelevant, or makes its row unclear.

They are judged by their values, and by the words in their names.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

from vlmprep.core.conversation import TAG
from vlmprep.sources.containers.record import Columns, UnclearRow, describe
from vlmprep.sources.mapping.layouts.layout import as_list, is_blank, unstring
from vlmprep.sources.mapping.media_columns import looks_like, other_medium
from vlmprep.sources.mapping.row import Row

_STILL = "image|img|photo|picture|pic|figure|fig|screenshot|screen|chart|diagram|flickr(?:30k)?|coco"
_MOVING = "video|vid|clip|movie|gif|youtube|yt"
_NAMES = "id|uid|name|file|filename|fn|path|index|idx|key|hash|local|dir|folder|list"
_MEDIUM_ID = re.compile(
    rf"(?:(?:\w+_)?(?:(?P<image>{_STILL})|{_MOVING})s?(?:_?(?:{_NAMES})s?)+|(?P<plain>{_STILL})s?|(?:{_MOVING})s?)"
)
_PROVENANCE = re.compile(
    r"source|src|orig|licen[cs]e|homepage|repo|paper|citation|reference|author|dataset|thumb|meta"
)
_OF_A_FILE = re.compile(rf"url|link|{_NAMES}")
_APPROVES = re.compile(
    r"(?:\w+_)?(?:label|correct|correctness|valid|good|accepted|chosen|preferred|desirable|match(?:es|ed|ing)?"
    r"|positive|true|approved|passed|faithful|entail\w*|truth|target|gt)"
)
_CONDEMNS = re.compile(
    r"(?:\w+_)?(?:incorrect|wrong|invalid|bad|rejected|negative|false|fake|foil|error|mismatch|hallucinat\w*)"
)
_SWITCH = {
    "true": True,
    "false": False,
    "1": True,
    "0": False,
    "1.0": True,
    "0.0": False,
    "yes": True,
    "no": False,
}
_VERDICTS = {
    "incorrect",
    "wrong",
    "rejected",
    "bad",
    "negative",
    "contradiction",
    "fake",
    "mismatch",
    "undesirable",
}
_TRUTH = re.compile(
    r"(?:gt|gold|ground_?truth)s?|(?:gt|gold|ground_?truth|correct|true|reference|ref)_(?:answer|caption|text)s?"
)
_WEIGHT = re.compile(
    r"(?:\w+_)?loss_(?:mask|weight|scale)s?|(?:sample_|train_)?weights?|(?:turn|train|answer)_masks?"
)
_ASKING = re.compile(r"(?:\w+_)?(?:question|query|problem|instruction|prompt)")
_LOCATING = re.compile(r"(?P<box>box|position|region|coord)|time(?:stamp)?s?$|segments?$|windows?$|spans?$")
_OF_A_PICTURE = re.compile(
    r"\b(?:th(?:is|e|ese)|given|above) (?:image|picture|photo(?:graph)?|video|clip|screenshot|figure"
    r"|diagram)s?\b(?! of)"
    r"|图中|图片|视频中|如图",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?:(\d+):)?(\d+(?:\.\d+)?)")
_OF_TIME = re.compile(r"\d ?s\b|sec|\d:\d\d|秒|\[\s*\d|\d\s*(?:-|to|and|,)\s*\d")


def medium_named_by(column: str, value: Any) -> str | None:
    """The kind of medium, if this looks like the id of one. A 0 or a 1 under `image` is rather a flag."""
    if (
        not (match := _MEDIUM_ID.fullmatch(column))
        or is_blank(value)
        or isinstance(value, bool | float | dict)
    ):
        return None
    is_plain = not re.search(rf"(?:{_NAMES})s?$", column.removesuffix("vid"))
    if is_plain and (
        value in (0, 1) or (isinstance(value, str) and (" " in value or value.lower() in _SWITCH))
    ):
        return None
    return "image" if match["image"] or match["plain"] else "video"


def is_unwanted(spare: Columns, is_caption: bool) -> bool:
    """Whether a label marks the row's answer as one not to learn. Raises UnclearRow."""
    for column, value in spare.items():
        approves = _judges(column)
        if approves is None or not isinstance(value, str | int | float):
            continue
        word = str(value).strip().lower()
        if word not in _VERDICTS and _SWITCH.get(word, approves) == approves:
            continue
        # A number under `label` may be a class, and a caption that is false may be the very question.
        if is_caption or not (word in ("true", "false") or column.startswith("is_") or "correct" in column):
            raise UnclearRow(
                f"its column {column} is {value!r}, which may say that the text is false. Select the true "
                f"rows with --where, name the answer with --answer-column, or add --ignore-column {column}"
            )
        return True
    return False


@lru_cache(maxsize=1024)
def _judges(column: str) -> bool | None:
    """The value with which a column of this name approves of its row."""
    return False if _CONDEMNS.fullmatch(column) else True if _APPROVES.fullmatch(column) else None


def apply_weights(spare: Columns, row: Row) -> bool:
    """Mask answers by a list with a weight for each turn or answer. False if the row's one weight is 0."""
    answers = [turn for turn in row.messages if turn["role"] == "assistant"]
    for column in filter(_WEIGHT.fullmatch, spare):
        value = unstring(spare[column])
        weights = [_SWITCH.get(str(each).lower()) for each in (value if isinstance(value, list) else [value])]
        spoken = [turn for turn in row.messages if turn["role"] != "system"]
        turns = next((each for each in (answers, row.messages, spoken) if len(each) == len(weights)), None)
        if None in weights or (isinstance(value, list) and not turns):
            raise UnclearRow(
                f"its column {column} is {describe(value)}, and not a 0 or 1 for the row, or for each "
                f"turn or answer. To train on every answer, add --ignore-column {column}"
            )
        if not any(weights):
            return False
        for turn, weight in zip(turns or (), weights, strict=False):
            if not weight and turn["role"] == "assistant":
                turn["loss"] = False
    return True


def require_true_answer(spare: Columns, row: Row) -> None:
    """Raises UnclearRow if a column states the truth and the answer differs, as in a file of predictions."""
    for column in filter(_TRUTH.fullmatch, spare):
        stated = [each for each in as_list(spare[column]) if type(each) in (str, int)]
        # Where a 0 or a 1 is a label, `is_unwanted` has seen to it.
        truths = [str(each) for each in stated if _judges(column) is None or str(each) not in ("0", "1")]
        answers = [turn["content"] for turn in row.messages if turn["role"] == "assistant"]
        if truths and not any(_says(*pair) or _says(*pair[::-1]) for pair in product(answers, truths)):
            raise UnclearRow(
                f"its answer may be a model's guess, since its column {column} says {truths[0]!r:.60}. "
                f"Give --answer-column {column}, or --ignore-column {column}"
            )


def _says(text: str, words: str) -> bool:
    text, phrase = text.casefold(), words.casefold().strip(" .\n")
    if not phrase or phrase not in text:  # Spares compiling a pattern from a long answer.
        return False
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(phrase)}(?![a-z0-9])", text))


def require_accounted(spare: Columns, row: Row, is_caption: bool) -> None:
    """Raises UnclearRow if a column may hold what the text is about."""
    shown = row.references()
    for column, value in spare.items():
        if what := _missed_medium(column, value, shown):
            kind = what.rpartition(" ")[2]
            use = (
                f"Name every such column with --{kind}-column" if kind in ("image", "video") else _HOW_TO_NAME
            )
            raise UnclearRow(
                f"its column {column} holds {what}, which would not be stored. {use}, or add "
                f"--ignore-column {column}"
            )
        if (is_caption and _locates(column, value, row)) or _is_judged(column, value, row):
            raise UnclearRow(
                f"its text may be about the column {column}, which would not be stored. Use that with "
                f"--question-template or --map, or add --ignore-column {column}"
            )
        if is_caption and isinstance(value, str) and _ASKING.fullmatch(column):
            raise UnclearRow(
                f"its column {column} may be the question. Give --question-column with --answer-column, or "
                f"--ignore-column {column}"
            )


_HOW_TO_NAME = "Name a picture of it with --image-template or --video-template"


def _locates(column: str, value: Any, row: Row) -> bool:
    """Whether it is one box on the picture, or stretches of the clip."""
    if not (match := _LOCATING.search(column)):
        return False
    count = len(_NUMBER.findall(str(value)))
    if match["box"]:
        return count == 4
    return bool(row.clips) and count >= 2 and isinstance(unstring(value), list)


def _is_judged(column: str, value: Any, row: Row) -> bool:
    """Whether it is the statement that the answer calls true or false, and the question leaves out."""
    return (
        column in ("sentence", "statement", "claim", "hypothesis")
        and bool(row.messages)
        and row.messages[-1]["content"].lower() in _SWITCH
        and not any(str(value).strip() in turn["content"] for turn in row.messages)
    )


def _missed_medium(column: str, value: Any, shown: list[Any]) -> str | None:
    is_source = bool(_PROVENANCE.search(column))
    if not shown and (kind := medium_named_by(column, value)):
        return f"the id of an {kind}".replace("an v", "a v")
    for item in _leaves(value, 3):
        if kind := looks_like(item):
            if not shown or not (is_source or _is_origin(column, item, shown)):
                return "an image" if kind == "image" else "a video"
        elif (what := other_medium(column, item)) and not is_source and (what == "audio" or not shown):
            return what
    return None


def _leaves(value: Any, levels: int) -> Iterator[Any]:
    """The value, and the first few things inside it, that may be media."""
    if isinstance(value, str | bytes | dict):
        yield value
    if levels and isinstance(inner := unstring(value), dict | list):
        for item in list(inner.values()) if isinstance(inner, dict) else inner[:3]:
            yield from _leaves(item, levels - 1)


def _is_origin(column: str, item: Any, shown: list[Any]) -> bool:
    """Whether it only says where one of the row's own media came from."""
    if isinstance(item, dict) and not isinstance(item.get("bytes"), bytes):
        return True  # Its fields are looked at one by one.
    if not isinstance(item, str):
        return False
    if "://" in item or any(isinstance(each, bytes) for each in shown):
        return "://" in item or bool(_OF_A_FILE.search(column))
    stem = posixpath.splitext(posixpath.basename(item))[0]
    return any(stem in each for each in shown)


def require_span_unspoken(row: Row, names: list[str]) -> None:
    """A clip that is cut to the span that its text states would no longer have it at those times."""
    text = TAG.sub("", " ".join(turn["content"] for turn in row.messages))
    spans = [(clip.start_seconds, clip.end_seconds) for clip in row.clips if clip.end_seconds is not None]
    if not (names and spans and _OF_TIME.search(text)):
        return
    numbers = [60 * int(minutes or 0) + float(seconds) for minutes, seconds in _NUMBER.findall(text)]
    if any(all(any(abs(n - (edge or 0)) < 0.051 for n in numbers) for edge in span) for span in spans):
        raise UnclearRow(
            f"its text states the times in {' and '.join(names)}, which would also cut the clip. To keep the "
            f"whole clip, add {' '.join(f'--ignore-column {name}' for name in names)}"
        )


def speaks_of_media(row: Row) -> bool:
    return any(turn["role"] == "user" and _OF_A_PICTURE.search(turn["content"]) for turn in row.messages)


def spare_use(column: str, rows: list[Columns]) -> str:
    if _WEIGHT.fullmatch(column):
        return "mask"
    is_label = _judges(column) is not None and any(str(row.get(column)).lower() in _SWITCH for row in rows)
    return "label" if is_label else "irrelevant"
