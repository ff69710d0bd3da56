"""A first look at a source: each file's layout, key prefix, media places and first rows."""

import hashlib
import logging
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from vlmprep.core.conversation import largest_written
from vlmprep.core.errors import UsageError
from vlmprep.core.sample import SPLITS, readable
from vlmprep.dataset.format.writer import MAX_KEY_LENGTH
from vlmprep.options.groups import ReadingOptions
from vlmprep.sources.archives.places import MediaPlaces, PlaceFinder
from vlmprep.sources.containers.record import Columns
from vlmprep.sources.find.locate import Located, Source
from vlmprep.sources.find.selection import RowFile
from vlmprep.sources.find.splits import check_stated, split_called
from vlmprep.sources.mapping.detect import NoLayout
from vlmprep.sources.mapping.detect_task import settle_task
from vlmprep.sources.mapping.function import RowFunction
from vlmprep.sources.mapping.head import Head, outline, read_head
from vlmprep.sources.mapping.media_columns import looks_like
from vlmprep.sources.mapping.reading import Reading
from vlmprep.sources.mapping.row import Row
from vlmprep.sources.mapping.templates import condition
from vlmprep.sources.rows import RowPath
from vlmprep.sources.source_file import SourceFile
from vlmprep.storage.paths import path_of

log = logging.getLogger(__name__)

_NO_ROWS = Reading("messages", ["messages"], {})
_LONGEST_PREFIX = MAX_KEY_LENGTH - len("__") - 10
_LARGEST_BOX_SCALE = 1024
_FILES_WITH_HEADS_KEPT = 8


@dataclass(frozen=True)
class Survey:
    root: Path
    files: list[SourceFile]
    places: list[MediaPlaces]
    path: RowPath
    heads: list[Head] = field(default_factory=list)
    """Of the first few files."""
    column_uses: dict[str, dict[str, str]] = field(default_factory=dict)
    """By file. Tables and shards that are like the one before have no entry."""
    excluded_rows: int = 0

    def first_rows(self) -> list[tuple[SourceFile, Row]]:
        pairs = zip(self.files, self.heads, strict=False)
        return [(file, row) for file, head in pairs for row in head.rows(file.reading, self.path)]


def survey(source: Source, located: Located, options: ReadingOptions) -> Survey:
    root, preset = located.root, source.preset
    finder = PlaceFinder({str(root / file.name) for file in located.files})
    uses = Counter(map(preset.label, located.files))
    function = RowFunction.find(options.map) if options.map else None
    found, seen = Survey(root, [], [], RowPath(options, function)), list[Columns]()
    numbers: dict[MediaPlaces, int] = {}
    by_row = options.split_column or any(file.container.is_folder for file in located.files)
    check_stated(
        options.map_split, None if by_row or not located.whole else {f.source_split for f in located.files}
    )
    passed_over: list[NoLayout] = []
    last_schema: object = None
    for file in located.files:
        path, container = root / file.name, file.container
        schema = container.name, file.subset, file.split, container.schema(path)
        if schema != last_schema:
            if not (head := read_head(path, container, found.path)).records:
                continue
            columns = head.selected or head.mapped
            try:
                reading = preset.reading(path, file, columns, options) if columns else _NO_ROWS
            except NoLayout as error:
                shows_media = any(looks_like(value) for row in columns for value in row.values())
                if (len(head.records) > 1 and shows_media) or not container.is_one_value(path):
                    raise
                passed_over.append(error)
                continue
            if head.selected:
                reading = settle_task(str(path), reading, head.selected, options)
            seen += map(outline, head.mapped if options.where else [])
            # Rows that are all left out say little of those in the next file.
            traits, last_schema = _traits(reading, columns), schema if head.selected else None
            uses_here = reading.column_uses(columns).items()
            found.column_uses[file.name] = {
                name: use
                for name, use in uses_here
                if use != "irrelevant" or name not in preset.spare_columns
            }
            if len(found.heads) == len(found.files) < _FILES_WITH_HEADS_KEPT:
                found.heads.append(head)
        split = split_called(file.source_split, tuple(options.map_split))
        places = {
            each: numbers.setdefault(find_places(finder, source, root, file, each, options), len(numbers))
            for each in (split, *(SPLITS if options.split_column else ()))
        }
        label = preset.label(file)
        names = file.name, container.name, readable(file.subset), split, label
        prefix = _key_prefix(label, file.name, uses[label] > 1)
        others = {each: number for each, number in places.items() if number != places[split]}
        found.files.append(
            SourceFile(
                *names,
                prefix,
                reading,
                places[split],
                *traits,
                file.source_split,
                others,
                file.media_root,
                file.repeats,
            )
        )
    found.places.extend(numbers)
    if not found.files:
        raise passed_over[0] if passed_over else UsageError(f"{source.name} has no rows.")
    if options.where:
        condition(options.where).check(seen, source.name)
    for skipped in passed_over:
        log.warning(f"Passing over a file with no rows: {str(skipped).partition(' None of')[0]}")
    return found


def _traits(reading: Reading, columns: list[Columns]) -> tuple[list[str], bool, bool, bool, bool]:
    def names_files(rows: list[Row]) -> bool:
        return any(isinstance(reference, str) for row in rows for reference in row.references())

    rows = [row for each in columns for row in reading.read_all(each) if isinstance(row, Row)]
    seen = [name for name in reading.media_columns if any(row.get(name) for row in columns)]
    clips = [clip for row in rows for clip in row.clips]
    return seen, bool(clips), names_files([Row([], clips=clips)]), names_files(rows), _boxes_in_pixels(rows)


def _boxes_in_pixels(rows: list[Row]) -> bool:
    """Whether a good share of the boxes that the text spells out are too large for any model's own scale."""
    largest = [max(largest_written(turn["content"] for turn in row.messages)) for row in rows if row.images]
    return sum(each > _LARGEST_BOX_SCALE for each in largest) > sum(map(bool, largest)) / 20


def find_places(
    finder: PlaceFinder,
    source: Source,
    root: Path,
    file: RowFile | SourceFile,
    split: str,
    options: ReadingOptions,
) -> MediaPlaces:
    for folder in options.media_root:
        if not path_of(folder).is_dir():
            raise UsageError(f"--media-root {folder} is not a folder.")
    roots = tuple(map(path_of, options.media_root or filter(None, [file.media_root])))
    if (path := root / file.name).is_dir():
        return finder.loose(path, roots)
    return finder.find(path.parent, root if source.preset.shares_root else None, roots, split)


def _key_prefix(label: str, name: str, shared: bool) -> str:
    """The label, if it is fit for a key. Otherwise what is fit of it, made unique by a hash of the name."""
    plain = re.sub(r"[^A-Za-z0-9_+=,()\[\]@-]", "_", label)
    if plain == label and len(label) <= _LONGEST_PREFIX and not shared:
        return label
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:12]
    return f"{plain[: _LONGEST_PREFIX - 13]}-{digest}"
