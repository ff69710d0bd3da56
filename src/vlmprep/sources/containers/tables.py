"""Parquet and Arrow files. Media stay as the bytes that they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vlmprep.errors import UsageError
from vlmprep.sources.containers.record import Record, not_utf8

_BATCH_BYTES = 8 * 2**20
_BATCH_ROWS = 256


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UsageError(f"Can't read {path}: {cause}. If it is cut short, download it again.") from error


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _arrow_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with pa.memory_map(str(path)) as file:
        if file.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from pa.ipc.open_stream(file)


def count_rows(path: Path) -> int:
    with _reading(path):
        return (
            int(pq.read_metadata(path).num_rows) if _is_parquet(path) else sum(map(len, _arrow_batches(path)))
        )


def schema_of(path: Path) -> pa.Schema | None:
    with _reading(path):
        if _is_parquet(path):
            return pq.read_schema(path)
        return next((batch.schema for batch in _arrow_batches(path)), None)


def media_features(path: Path) -> dict[str, str]:
    """The columns that `datasets` marks as images or videos, which Arrow alone can't tell apart."""
    schema = schema_of(path)
    if schema is None or b"huggingface" not in (schema.metadata or {}):
        return {}
    import datasets

    def kind(feature: Any) -> str | None:
        if isinstance(feature, datasets.Image | datasets.Video):
            return type(feature).__name__.lower()
        inner = feature[0] if isinstance(feature, list) else getattr(feature, "feature", None)
        return None if inner is None else kind(inner)

    features = datasets.Features.from_arrow_schema(schema)
    return {name.lower(): found for name, feature in features.items() if (found := kind(feature))}


def _parquet_batches(path: Path, start: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    # Buffered, so that a row group of many gigabytes is never in memory as a whole.
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        first = 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            if first + group.num_rows <= start:
                first += group.num_rows
                continue
            rows = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), _BATCH_ROWS)
            for batch in file.iter_batches(rows, row_groups=[index], use_threads=False):
                yield first, batch
                first += len(batch)


def _numbered(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    first = 0
    for batch in batches:
        rows = min(max(_BATCH_BYTES * len(batch) // max(batch.nbytes, 1), 1), _BATCH_ROWS)
        yield from ((first + at, batch.slice(at, rows)) for at in range(0, len(batch), rows))
        first += len(batch)


class TableCursor:
    """Reads ranges of rows in ascending order, without going back to the start of a row group for each."""

    def __init__(self, path: Path, start: int = 0) -> None:
        self.path = path
        self.position = start
        self._batches = (
            _parquet_batches(path, start) if _is_parquet(path) else _numbered(_arrow_batches(path))
        )
        self._current: tuple[int, pa.RecordBatch] | None = None

    def read(self, start: int, stop: int) -> Iterator[Record]:
        self.position = start
        while self.position < stop:
            if self._current is None or self._current[0] + len(self._current[1]) <= self.position:
                with _reading(self.path):
                    self._current = next(self._batches, None)
                if self._current is None:
                    raise UsageError(f"{self.path} has lost rows since the job was planned.")
                continue
            first, batch = self._current
            part = batch.slice(self.position - first, stop - self.position)
            self.position += len(part)
            yield from _records(part)


def _records(batch: pa.RecordBatch) -> list[Record]:
    try:
        return [Record(row) for row in batch.to_pylist()]
    except UnicodeDecodeError:
        if len(batch) == 1:
            return [Record(not_utf8())]
        return [record for at in range(len(batch)) for record in _records(batch.slice(at, 1))]


def read_table(path: Path) -> Iterator[Record]:
    return TableCursor(path).read(0, count_rows(path))
