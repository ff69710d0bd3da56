"""Telling whether a job's input files have changed."""

from functools import lru_cache

import xxhash

from vlmprep.storage.paths import path_of, read_bytes_at


def archive_mark(path: str) -> str:
    """An archive's size and its end, where a zip has its checksums and a gzip has its own."""
    status = path_of(path).stat()
    return _mark(
        path, status.st_size, status.st_mtime_ns, getattr(status, "etag", None) or status.st_ctime_ns
    )


@lru_cache(maxsize=2**16)
def _mark(path: str, size: int, *version: object) -> str:
    tail = read_bytes_at(path_of(path), max(size - 2**16, 0), min(size, 2**16))
    return f"{size}-{xxhash.xxh3_64_hexdigest(tail)}"
