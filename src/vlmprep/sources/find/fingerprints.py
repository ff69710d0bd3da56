"""Telling whether the files that hold a source's rows have changed."""

from pathlib import Path
from typing import Any

from vlmprep.sources.containers.container import Container
from vlmprep.sources.find.selection import RowFile
from vlmprep.storage.paths import each_at

Fingerprint = dict[str, Any]
_MOST_MEDIA_HASHED = 2**30


def fingerprint_files(root: Path, files: list[RowFile]) -> dict[str, Fingerprint]:
    """Content is hashed, except in tables and shards so large that reading them is the job itself.

    A bucket has hashed its objects already.
    """
    names = [file.name for file in files]
    status = dict(zip(names, each_at(root, lambda name: (root / name).stat(), names), strict=True))
    etags = {name: {"etag": etag} for name in names if (etag := getattr(status[name], "etag", None))}
    is_bulky = (
        sum(status[file.name].st_size for file in files if file.container.holds_media) > _MOST_MEDIA_HASHED
    )
    return {
        name: {
            "bytes": status[name].st_size,
            "mtime_ns": status[name].st_mtime_ns,
            "xxh3_64": None
            if name in etags or (is_bulky and container.holds_media)
            else container.digest(root / name),
        }
        | etags.get(name, {})
        for name, container, *_ in files
    }


def has_changed(path: Path, container: Container, earlier: Fingerprint) -> bool:
    status = path.stat()
    if "etag" in earlier:
        return bool(getattr(status, "etag", None) != earlier["etag"])
    if not container.is_folder and (status.st_size, status.st_mtime_ns) == (
        earlier["bytes"],
        earlier["mtime_ns"],
    ):
        return False
    return earlier["xxh3_64"] is None or container.digest(path) != earlier["xxh3_64"]
