"""How one file's rows are read: its layout, and the columns that hold text and media."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from vlmprep.core.conversation import Message
from vlmprep.core.limits import MAX_MEDIA_PER_ROW
from vlmprep.core.nonsense import NUMBERED_TAG
from vlmprep.core.problems import Problem
from vlmprep.core.rejects import BadRow, Reason
from vlmprep.core.sample import readable
from vlmprep.sources.containers.record import Columns, malformed
from vlmprep.sources.mapping.layouts import LAYOUTS
from vlmprep.sources.mapping.layouts.layout import exchange, is_blank
from vlmprep.sources.mapping.marks import Marked, fill_placeholders, has_placeholders
from vlmprep.sources.mapping.media_columns import (
    clip_items,
    clip_of,
    in_order_of_parts,
    items_of,
    looks_like,
    reference,
)
from vlmprep.sources.mapping.numbered import NUMBERED_COLUMN, bind_numbered_tags
from vlmprep.sources.mapping.row import Row
from vlmprep.sources.mapping.task import Task
from vlmprep.sources.mapping.turns import MediaParts, objects, plain_message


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

    def read_all(self, row: Columns) -> list[Row | BadRow]:
        """One for each sample that the row gives."""
        try:
            variants = self.task.variants(row)
        except BadRow as fault:
            return [fault]
        results: list[Row | BadRow] = []
        for variant in variants:
            try:
                results.append(self.read(variant))
            except BadRow as fault:
                results.append(fault)
        return results

    def _messages(self, row: Columns, parts: MediaParts, marked: Marked) -> list[Message]:
        task = self.task
        if task.question_template or task.answer_template:
            texts = task.rendered(row, marked)
            question = texts.get("question", row.get(task.question_column or ""))
            turns = exchange(question, texts.get("answer", row.get(task.answer_column or "")))
        else:
            turns = LAYOUTS[self.layout].turns(row, *map(row.get, self.text_columns))
        messages = [plain_message(turn, parts) for turn in turns]
        if task.choices:
            task.add_choices(row, messages, self.media_columns)
        if "objects" in row and any(map(has_placeholders, messages)):
            fill_placeholders(messages, row.get("objects"), marked)
        if ("audios" in row or "audio" in row) and any("<audio>" in turn["content"] for turn in messages):
            _refuse_audio(row)
        return messages

    def read(self, row: Columns) -> Row:
        """Raises BadRow."""
        parts: MediaParts = {"image": [], "video": []}
        messages = self._messages(row, parts, marked := Marked())
        system = row.get("system") or row.get("system_prompt")
        if isinstance(system, str) and messages and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})

        listed = self._listed_media(row)
        images, videos = (in_order_of_parts(parts[kind], listed[kind]) for kind in ("image", "video"))
        if len(images) + len(videos) > MAX_MEDIA_PER_ROW:
            raise BadRow(Reason.OVER_LIMIT, f"more than {MAX_MEDIA_PER_ROW:,} images and videos in one row")
        if not (images or videos or self.joins_columns):
            self._refuse_unread_media(row)
        if self.layout == "caption":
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
        )
        if any(NUMBERED_TAG.search(turn["content"]) for turn in messages):
            filled = (name for name in self.media_columns if items_of(row.get(name)))
            bind_numbered_tags(result, [int(m[1]) for m in map(NUMBERED_COLUMN.fullmatch, filled) if m])
        return result

    def _split_of(self, row: Columns) -> str | None:
        if not self.split_column or is_blank(name := row.get(self.split_column)):
            return None
        # A number stands for a name that only the dataset's authors know, and may be "test".
        if not isinstance(name, str) or name.strip().isdigit():
            raise malformed(f"the column {self.split_column} holds {name!r}. Use train, val or test")
        return name.strip()

    def unused_columns(self, rows: list[Columns]) -> list[str]:
        """The columns that have a value in some of `rows`, and that `read` never looks at."""
        watched: list[_Watched] = []
        for row in rows:
            with suppress(BadRow):
                watched += map(_Watched, self.task.variants(row))
        for row in watched:
            with suppress(BadRow):
                self.read(row)
        used = {"id", *self.text_columns, *self.media_columns, *self.task.choices}
        used.update(*(row.asked_for for row in watched))
        filled = (name for row in rows for name, value in row.items() if not is_blank(value))
        templates = self.task.templates().values()
        return [
            name
            for name in dict.fromkeys(filled)
            if name not in used and not any(each.reads(name) for each in templates)
        ]

    def _refuse_unread_media(self, row: Columns) -> None:
        """A question about a picture must not pass for a text-only row."""
        for column, value in row.items():
            items = [] if column in ("id", *self.text_columns) else items_of(value)
            if kind := next(filter(None, map(looks_like, items)), None):
                raise malformed(
                    f"its {kind} is in the column {column}, which is not read. "
                    f"Name every such column with --{kind}-column"
                )

    def _listed_media(self, row: Columns) -> dict[str, list[Any]]:
        listed: dict[str, list[Any]] = {"image": [], "video": []}
        for column, stated in self.media_columns.items():
            if (value := row.get(column)) is None:
                continue
            if self.names_by_number and type(value) is int:
                value = str(value)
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
