"""A first look at a source: each file's layout, key prefix, media places and first rows."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from vlmprep.errors import UsageError
from vlmprep.sample import BadRow, Row
from vlmprep.shards.writer import MAX_KEY_LENGTH
from vlmprep.sources.containers import READERS, stem_of, tables
from vlmprep.sources.containers.record import Columns, Record
from vlmprep.sources.detect import MANTIS, NoLayout, detect
from vlmprep.sources.locate import Located, Source
from vlmprep.sources.places import MediaPlaces, PlaceFinder
from vlmprep.sources.reading import Reading
from vlmprep.sources.selection import RowFile
from vlmprep.sources.spec import SourceOptions

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

HEAD_ROWS = 100
_HEAD_BYTES = 16 * 2**20
_LONGEST_PREFIX = MAX_KEY_LENGTH - len("__") - 10
_FILES_WITH_HEADS_KEPT = 8
_Traits = tuple[list[str], bool, bool, bool]


@dataclass(frozen=True)
class SourceFile:
    name: str
    container: str
    subset: str
    split: str
    label: str
    """The start of its rows' keys as Bridge's script would spell it, which decides their split."""
    key_prefix: str
    reading: Reading
    places: int
    media_seen: list[str]
    has_clips: bool
    names_clips: bool
    names_files: bool
    """The last four are what its first rows show: media columns, clips, clips by path, media by path."""

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "SourceFile":
        return replace(cls(**value), reading=Reading(**value["reading"]))


@dataclass(frozen=True)
class Survey:
    root: Path
    files: list[SourceFile]
    places: list[MediaPlaces]
    heads: list[list[Record]]
    """The first records of the first few files."""
    unused_columns: dict[str, list[str]]
    """By file. Tables and shards that are like the one before have no entry."""


def survey(source: Source, located: Located, options: SourceOptions) -> Survey:
    root, finder = located.root, PlaceFinder({str(located.root / file.name) for file in located.files})
    labels = {file.name: _label(file, source.mantis) for file in located.files}
    uses = Counter(labels.values())
    files: list[SourceFile] = []
    places: list[MediaPlaces] = []
    heads: list[list[Record]] = []
    unused: dict[str, list[str]] = {}
    passed_over: list[NoLayout] = []
    like_last: dict[tuple[str, str], tuple[Reading, _Traits]] = {}
    for file in located.files:
        path, kind = root / file.name, (file.container, file.subset)
        # Shards of one subset are alike, and opening thousands of them would be every task's first job.
        if (
            file.container not in ("parquet", "arrow", "webdataset")
            or kind not in like_last
            or _differs(path, files, root)
        ):
            head = _head(path, file.container)
            if not head:
                continue
            try:
                reading = _reading(path, file, head, source.mantis, options)
            except NoLayout as error:
                if len(head) > 1 or file.container != "json":
                    raise
                passed_over.append(error)  # One object and no conversation: a settings file.
                continue
            like_last[kind] = reading, _traits(reading, head)
            unused[file.name] = [] if source.mantis else reading.unused_columns(_readable_columns(head))
            if len(heads) == len(files) < _FILES_WITH_HEADS_KEPT:
                heads.append(head)
        found = find_places(finder, source, root, file.name, file.container, file.split, options)
        if found not in places:
            places.append(found)
        reading, traits = like_last[kind]
        prefix = _key_prefix(labels[file.name], file.name, uses[labels[file.name]] > 1)
        files.append(
            SourceFile(
                file.name,
                file.container,
                file.subset,
                file.split,
                labels[file.name],
                prefix,
                reading,
                places.index(found),
                *traits,
            )
        )
    if not files:
        raise passed_over[0] if passed_over else UsageError(f"{source.name} has no rows.")
    for skipped in passed_over:
        log.warning(f"Passing over a file with no rows: {str(skipped).partition(' None of')[0]}")
    return Survey(root, files, places, heads, unused)


def _traits(reading: Reading, head: list[Record]) -> _Traits:
    def names_files(rows: list[Row]) -> bool:
        return any(isinstance(reference, str) for row in rows for reference in row.references())

    rows, columns = readable_rows(reading, head), _readable_columns(head)
    seen = [name for name in reading.media_columns if any(row.get(name) for row in columns)]
    clips = [clip for row in rows for clip in row.clips]
    return seen, bool(clips), names_files([Row([], clips=clips)]), names_files(rows)


def _differs(path: Path, files: list[SourceFile], root: Path) -> bool:
    last = files[-1]
    if last.container not in ("parquet", "arrow") or path.suffix != Path(last.name).suffix:
        return last.container != "webdataset"
    return bool(tables.schema_of(path) != tables.schema_of(root / last.name))


def find_places(
    finder: PlaceFinder,
    source: Source,
    root: Path,
    name: str,
    container: str,
    split: str,
    options: SourceOptions,
) -> MediaPlaces:
    for folder in options.media_root:
        if not Path(folder).is_dir():
            raise UsageError(f"--media-root {folder} is not a folder.")
    if container == "captions":
        return MediaPlaces([str(root / name)], [], [], [])
    if options.media_root:
        return finder.find([Path(folder) for folder in options.media_root], split=split)
    return finder.find([(root / name).parent], None if source.mantis else root, split)


def _head(path: Path, container: str) -> list[Record]:
    head, size = [], 0
    try:
        for record in islice(READERS[container](path), HEAD_ROWS):
            head.append(record)
            if (size := size + _weight(record.content)) > _HEAD_BYTES:
                break
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror or error}.") from error
    return head


def _weight(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_weight, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, bytes | str) else 0


def _reading(path: Path, file: RowFile, head: list[Record], mantis: bool, options: SourceOptions) -> Reading:
    if not (rows := _readable_columns(head)):
        try:
            head[0].columns()
        except BadRow as fault:
            where = f"line {head[0].line}: " if head[0].line else ""
            raise UsageError(
                f"None of the first rows of {path} can be read ({where}{fault.detail})."
            ) from None
    if not mantis:
        features = tables.media_features(path) if file.container in ("parquet", "arrow") else {}
        return detect(str(path), rows, features, options)
    if not {"conversation", "images"} <= rows[0].keys():
        raise UsageError(
            f"{path} has the columns {', '.join(rows[0])}, not Mantis's conversation and images. "
            "For another layout, use 'vlmprep prepare'."
        )
    return MANTIS


def _readable(read: Callable[[Item], Result], items: list[Item]) -> list[Result]:
    results = []
    for item in items:
        with suppress(BadRow):
            results.append(read(item))
    return results


def _readable_columns(records: list[Record]) -> list[Columns]:
    return _readable(Record.columns, records)


def readable_rows(reading: Reading, records: list[Record]) -> list[Row]:
    return _readable(reading.read, _readable_columns(records))


def _label(file: RowFile, mantis: bool) -> str:
    if mantis:
        return f"{file.subset}__{Path(file.name).stem}"
    return "media" if file.name == "." else stem_of(file.name).replace("/", "__")


def _key_prefix(label: str, name: str, shared: bool) -> str:
    """The label, if it is fit for a key. Otherwise what is fit of it, made unique by a hash of the name."""
    plain = re.sub(r"[^A-Za-z0-9_+=,()\[\]@-]", "_", label)
    if plain == label and len(label) <= _LONGEST_PREFIX and not shared:
        return label
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:12]
    return f"{plain[: _LONGEST_PREFIX - 13]}-{digest}"
