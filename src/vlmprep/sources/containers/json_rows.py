"""JSON rows, whatever the file is called: an array, one object on each line, or a single object.

Not by ijson, which gives up the whole file at a NaN, a tab in a string or one byte that is not UTF-8.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from vlmprep.core.errors import UsageError
from vlmprep.core.limits import MAX_ROW_BYTES
from vlmprep.sources.containers.container import Container
from vlmprep.sources.containers.record import Record, too_large
from vlmprep.sources.containers.text_files import open_text

_BLOCK = 2**20
_BLANK = re.compile(r"[\s\ufeff]*")
_OBJECT_ON_A_LINE = re.compile(r"^\{.*\}[ \t,]*$", re.MULTILINE)


def read_json(path: Path) -> Iterator[Record]:
    with open_text(path) as file:
        head = file.read(_BLOCK).lstrip()
        file.seek(0)
        # A printed object spans lines. Where one fits on a line, a bad line costs only itself.
        by_line = not head.startswith("[") and (
            _OBJECT_ON_A_LINE.search(head) or (path.suffix.lower() != ".json" and not head.startswith("{\n"))
        )
        yield from _lines(file) if by_line else _Values(file, path).records()


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _lines(file: TextIO) -> Iterator[Record]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES + 1), ""), 1):
        if len(line) > MAX_ROW_BYTES:
            while line and not line.endswith("\n"):
                line = file.readline(_BLOCK)
            yield Record(too_large(), number)
        # Files joined with `cat` have a byte-order mark in the middle.
        elif row := line.strip().lstrip("\ufeff").removesuffix(",").rstrip("\x1a"):
            yield Record(_raw(row), number)


class _Values:
    """The elements of arrays, and the objects outside them, in memory bounded by the largest."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self._decode = json.JSONDecoder(strict=False).raw_decode
        self._text, self._at, self._line = "", 0, 1

    def records(self) -> Iterator[Record]:
        while sign := self._peek():
            if sign != "[":
                yield self._value()
                continue
            self._advance(self._at + 1)
            while self._peek() != "]":
                yield self._value()
                if (sign := self._peek()) == ",":
                    self._advance(self._at + 1)
                elif sign != "]":
                    raise self._error(
                        "expected ',' or ']'" if sign else "it ends before the closing ']'", self._at
                    )
            self._advance(self._at + 1)

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        if len(rest) > MAX_ROW_BYTES:
            raise self._error(f"a row is larger than the limit of {MAX_ROW_BYTES:,} bytes", self._at)
        if block := self._file.read(max(_BLOCK, len(rest))):
            self._text, self._at = rest + block, 0
        return bool(block)

    def _peek(self) -> str:
        """The next character that is not blank; empty at the end of the file."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            self._advance(blank.end() if blank else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Record:
        while True:
            try:
                end = self._decode(self._text, self._at)[1]
            except json.JSONDecodeError as error:
                at_the_edge = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if at_the_edge and self._read_more():
                    continue
                raise self._error(error.msg.lower().removesuffix(" at"), error.pos) from None
            except RecursionError:
                raise self._error("a row is nested too deeply", self._at) from None
            except ValueError as error:
                raise self._error(str(error), self._at) from None
            if end < len(self._text) - 16 or not self._read_more():  # A number may go on in the next block.
                record = Record(_raw(self._text[self._at : end]), self._line)
                self._advance(end)
                return record

    def _error(self, cause: str, position: int) -> UsageError:
        line = self._line + self._text.count("\n", self._at, position)
        return UsageError(
            f"{self._path}, line {line}: not valid JSON: {cause}. Mend it, or download the file again."
        )


class Json(Container):
    name = "json"
    suffixes = r"\.(json|jsonl|ndjson)(\.gz)?"
    may_be_settings = True
    read = staticmethod(read_json)
