"""The files that hold rows. Each reader yields records: a row's columns, or why it has none."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from vlmprep.sources.containers import captions, csv_rows, json_rows, tables, webdataset_shards
from vlmprep.sources.containers.record import Record

READERS: dict[str, Callable[[Path], Iterator[Record]]] = {
    "parquet": tables.read_table,
    "arrow": tables.read_table,
    "json": json_rows.read_json,
    "csv": csv_rows.read_csv,
    "webdataset": webdataset_shards.read_shard,
    "captions": captions.read_folder,
}
_BY_SUFFIX = {
    "parquet": r"\.(parquet|pq)",
    "arrow": r"\.(arrow|feather)",
    "json": r"\.(json|jsonl|ndjson)(\.gz)?",
    "csv": r"\.(csv|tsv)(\.gz)?",
    "webdataset": r"\.(tar|tar\.gz|tgz)",
}
_SUFFIXES = re.compile(
    "|".join(f"(?P<{name}>{pattern})$" for name, pattern in _BY_SUFFIX.items()), re.IGNORECASE
)


def container_of(name: str) -> str | None:
    suffix = _SUFFIXES.search(name)
    return suffix.lastgroup if suffix else None


def stem_of(name: str) -> str:
    return _SUFFIXES.sub("", name)
