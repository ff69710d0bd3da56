"""Telling whether a job's inputs, or the codecs that shape its output, have changed."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash

from vlmprep.sources.containers import READERS

Fingerprint = dict[str, Any]
_HOLD_MEDIA = ("parquet", "arrow", "webdataset")
_MOST_MEDIA_HASHED = 2**30


def codec_versions() -> dict[str, str]:
    return {name: version(name) for name in ("av", "pillow", "simplejpeg")}


def digest(path: Path) -> str:
    state = xxhash.xxh3_64()
    if path.is_dir():
        for record in READERS["captions"](path):
            state.update(record.to_bytes())
    else:
        with path.open("rb") as file:
            while block := file.read(2**22):
                state.update(block)
    return state.hexdigest()


def fingerprint_files(root: Path, containers: dict[str, str]) -> dict[str, Fingerprint]:
    """Content is hashed, except in tables and shards so large that reading them is the job itself."""
    status = {name: (root / name).stat() for name in containers}
    bulk = {name for name, container in containers.items() if container in _HOLD_MEDIA}
    unhashed = bulk if sum(status[name].st_size for name in bulk) > _MOST_MEDIA_HASHED else set()
    return {
        name: {
            "bytes": s.st_size,
            "mtime_ns": s.st_mtime_ns,
            "xxh3_64": None if name in unhashed else digest(root / name),
        }
        for name, s in status.items()
    }


def has_changed(path: Path, earlier: Fingerprint) -> bool:
    status = path.stat()
    if not path.is_dir() and (status.st_size, status.st_mtime_ns) == (earlier["bytes"], earlier["mtime_ns"]):
        return False
    return earlier["xxh3_64"] is None or digest(path) != earlier["xxh3_64"]


def archive_mark(path: str) -> str:
    """An archive's size and its end, where a zip has its checksums and a gzip has its own."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 2**16, 0))
        return f"{size}-{xxhash.xxh3_64_hexdigest(file.read())}"
