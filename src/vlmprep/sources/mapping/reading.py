"""How one file's rows are read: its layout, and the columns that hold text and media."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from vlmprep.core.conversation import Message
from vlmprep.core.limits import MAX_MEDIA_PER_ROW
from vlmprep.core.nonsense import NUMBERED_TAG
from vlmprep.core.problems import Problem
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.core.sample import readable
from vlmprep.sources.containers.record import Columns, UnclearRow, malformed
from vlmprep.sources.mapping.accounting import (
    apply_weights,
    is_unwanted,
    require_accounted,
    require_span_unspoken,
    require_true_answer,
    spare_use,
)
from vlmprep.sources.mapping.answers import with_class_names
from vlmprep.sources.mapping.layouts import LAYOUTS
from vlmprep.sources.mapping.layouts.layout import as_list, exchange, is_blank
from vlmprep.sources.mapping.marks import Marked, fill_placeholders, has_placeholders
from vlmprep.sources.mapping.media_columns import (
    clip_items,
    clip_of,
    in_order_of_parts,
    items_of,
    looks_like,
    named_media,
    reference,
    time_columns,
)
from vlmprep.sources.mapping.numbered import NUMBERED_COLUMN, bind_names, bind_numbered_tags
from vlmprep.sources.mapping.parts import MediaParts
from vlmprep.sources.mapping.row import Row
from vlmprep.sources.mapping.task import Task
from vlmprep.sources.mapping.turns import objects, plain_messages

_SYSTEM_COLUMNS = ("system", "system_prompt", "system_instruction", "systeminstruction")
_READ_BY_NAME = ("id", "tools", "history", "objects", "rejected", "rejected_response", *_SYSTEM_COLUMNS)


def _storable(value: Any) -> Any:
    return json.loads(
        readable(json.dumps(value, default=str, ensure_ascii=False)), parse_constant=lambda _: None
    )


class _Watched(dict[str, Any]):
    def __init__(self, row: Columns) -> None:
        super().__init__(row)
        self.asked_for: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        self.asked_for.add(name)
        return super().get(name, default)


@dataclass(frozen=True)
class Reading:
    layout: str
    text_columns: list[str]
    media_columns: dict[str, str]
    """Each column's kind: "image", "video", or "either", which goes by file name."""
    joins_columns: bool = False
    """Whether one row may fill several columns of a kind. True when the user has named them."""
    prompt: str | None = None
    split_column: str | None = None
    subset_column: str | None = None
    task: Task = field(default_factory=Task)
    names_by_number: bool = False
    """Whether a number in a media column is a file's name."""

    ignored: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    selecting: list[str] = field(default_factory=list)
    """The columns that --where reads, and whose meaning the user has therefore seen to."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    text_only: bool = False
    prefixes: list[str] = field(default_factory=list)
    """The starts of paths and URLs that stand for the media roots."""

    @cached_property
    def _accounted(self) -> set[str]:
        templates = self.task.templates().values()
        read = (name for each in templates for name in each.columns or ())
        named = self.split_column, self.subset_column, self.task.context_column
        used = *self.text_columns, *self.media_columns, *self.task.choices, *filter(None, named)
        return {*_READ_BY_NAME, *used, *read, *self.selecting}

    def read_all(self, row: Columns) -> list[Row | BadRow]:
        """One for each sample that the row gives. None for a row that is marked as unwanted."""
        for name, names in self.class_names.items():
            row = row | {name: with_class_names(row.get(name), names)}
        try:
            variants = self.task.variants(row)
        except BadRow as fault:
            return [fault]
        results: list[Row | BadRow] = []
        for variant in variants:
            try:
                results += filter(None, [self.read(variant)])
            except BadRow as fault:
                results.append(fault)
        return results

    def _messages(self, row: Columns, whole: Columns, parts: MediaParts, marked: Marked) -> list[Message]:
        """Templates get the `whole` row, with its ignored columns."""
        task = self.task
        if task.question_template or task.answer_template:
            texts = task.rendered(whole, marked)
            question = texts.get("question", row.get(task.question_column or ""))
            turns = exchange(question, texts.get("answer", row.get(task.answer_column or "")))
        else:
            turns = LAYOUTS[self.layout].turns(row, *map(row.get, self.text_columns))
        messages = plain_messages(turns, parts, self.ignored)
        if task.question_column and not all(
            each["content"].strip() for each in messages if each["role"] == "user"
        ):
            raise BadRow(Reason.EMPTY_QUESTION, f"its {task.question_column} is blank")
        if task.choices:
            task.add_choices(row, messages)
        if "objects" in row and any(map(has_placeholders, messages)):
            fill_placeholders(messages, row.get("objects"), marked)
        if ("audios" in row or "audio" in row) and any("<audio>" in turn["content"] for turn in messages):
            _refuse_audio(row)
        system = next(filter(None, map(row.get, _SYSTEM_COLUMNS)), None)
        if isinstance(system, str | list | dict) and messages and messages[0]["role"] != "system":
            content = system.get("parts", system) if isinstance(system, dict) else system
            messages[:0] = plain_messages([{"role": "system", "content": content}], parts)
        return messages

    def read(self, whole: Columns) -> Row | None:
        """None for a row that is marked as unwanted. Raises BadRow."""
        row = (
            {name: value for name, value in whole.items() if name not in self.ignored}
            if self.ignored
            else whole
        )
        spare = {
            name: value for name, value in row.items() if name not in self._accounted and not is_blank(value)
        }
        is_caption = self.layout == "caption"
        if spare and is_unwanted(spare, is_caption):
            return None
        parts: MediaParts = {"image": [], "video": []}
        messages = self._messages(row, whole, parts, marked := Marked())
        has_templates = self.task.image_template or self.task.video_template
        listed = self._listed_media(row | self.task.media_names(whole) if has_templates else row, messages)
        images, videos = (in_order_of_parts(parts[kind], listed[kind]) for kind in ("image", "video"))
        if len(images) + len(videos) > MAX_MEDIA_PER_ROW:
            raise BadRow(Reason.OVER_LIMIT, f"more than {MAX_MEDIA_PER_ROW:,} images and videos in one row")
        if is_caption:
            if len(images) > 1 and self.joins_columns and not self.prompt:
                raise UnclearRow("its caption may describe its pictures, or compare them. Give --prompt")
            subject = "video" if videos else "images" if len(images) > 1 else "image"
            messages[-2]["content"] = self.prompt or f"Describe the {subject}."

        result = Row(
            messages,
            [reference(image) for image in images],
            [clip_of(video, row, position, len(videos)) for position, video in enumerate(videos)],
            None if is_blank(tools := row.get("tools")) else objects(tools, "tools") or None,
            self._split_of(row),
            None if is_blank(subset := row.get(self.subset_column or "")) else readable(str(subset)),
            marked,
            columns={name: _storable(whole.get(name)) for name in self.kept},
        )
        if self.prefixes:
            result.images = list(map(self._local, result.images))
            result.clips = [replace(clip, source=self._local(clip.source)) for clip in result.clips]
        if isinstance(hint := spare.get("split"), str):
            result.split_hint = hint
        if spare and not apply_weights(spare, result):
            return None
        require_true_answer(spare, result)
        if spare and not self.text_only:
            unkept = {
                name: value for name, value in spare.items() if not (name in self.kept and (images or videos))
            }
            require_accounted(unkept, result, is_caption and not self.prompt)
        if videos:
            require_span_unspoken(result, time_columns(row))
        elif is_caption and not (images or self.prompt):
            raise BadRow(Reason.MISSING_MEDIA, "it is a caption, and names no image or video")
        if any(NUMBERED_TAG.search(turn["content"]) for turn in messages):
            filled = (name for name in self.media_columns if items_of(row.get(name)))
            bind_numbered_tags(result, [int(m[1]) for m in map(NUMBERED_COLUMN.fullmatch, filled) if m])
        return result

    def _local(self, source: Any) -> Any:
        if isinstance(source, tuple):
            return tuple(map(self._local, source))
        prefixes = (each for each in self.prefixes if isinstance(source, str) and source.startswith(each))
        return next((source.removeprefix(each).lstrip("/") for each in prefixes), source)

    def _split_of(self, row: Columns) -> str | None:
        if not self.split_column or is_blank(name := row.get(self.split_column)):
            return None
        # A number stands for a name that only the dataset's authors know, and may be "test".
        if not isinstance(name, str) or name.strip().isdigit():
            raise malformed(f"the column {self.split_column} holds {name!r}. Use train, val or test")
        return name.strip()

    def column_uses(self, rows: list[Columns]) -> dict[str, str]:
        """For each column that has a value in some of `rows`."""
        watched: list[_Watched] = []
        for row in rows:
            with suppress(BadRow):
                watched += map(_Watched, self.task.variants(row))
        every_column = replace(self, ignored=[])
        for row in watched:
            with suppress(BadRow):
                every_column.read(row)
        asked_for = set().union(*(row.asked_for for row in watched))
        templates = self.task.templates().values()

        def use_of(name: str) -> str:
            uses = {
                "text": name in self.text_columns,
                "template": any(each.reads(name) for each in templates),
                "ignored": name in self.ignored,
                "media": name in self.media_columns,
                "options": name in self.task.choices,
                "id": name == "id",
                "split": name == (self.split_column or "split"),
                "kept": name in self.kept,
                "span": name in asked_for and bool(time_columns({name: None})),
                "read by name": name in asked_for,
                "selection": name in self.selecting,
            }
            return next((use for use, holds in uses.items() if holds), None) or spare_use(name, rows)

        filled = (name for row in rows for name, value in row.items() if not is_blank(value))
        return {name: use_of(name) for name in dict.fromkeys(filled)}

    def _listed_media(self, row: Columns, messages: list[Message]) -> dict[str, list[Any]]:
        listed: dict[str, list[Any]] = {"image": [], "video": []}
        for column, stated in self.media_columns.items():
            if (value := row.get(column)) is None:
                continue
            if named := named_media(value):
                value = bind_names(named, messages)
            elif self.names_by_number and isinstance(value, int | list):
                value = [str(each) if type(each) is int else each for each in as_list(value)]
            earlier = {kind for kind, items in listed.items() if items}
            for item in clip_items(value) if stated == "video" else items_of(value):
                kind = (looks_like(item) or "image") if stated == "either" else stated
                if kind in earlier and not self.joins_columns:
                    raise malformed(f"two columns hold {kind}s. Name those to use with --{kind}-column")
                listed[kind].append(item)
        return listed


def _refuse_audio(row: Columns) -> None:
    if not (is_blank(row.get("audios")) and is_blank(row.get("audio"))):
        raise BadRow(Reason.AUDIO_NOT_STORED, f"it asks about audio. {Problem.AUDIO_NOT_STORED.fix[:-1]}")


def id_of(row: Columns) -> str | None:
    value = row.get("id")
    return None if is_blank(value) else readable(str(value))
