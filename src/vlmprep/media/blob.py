"""A file's content, in memory or still on a disk or in a bucket."""

import io
import os
from pathlib import Path
from typing import Any, NamedTuple

from vlmprep.storage.remote import RemotePath
from vlmprep.storage.versions import saw, version_of


class FileSlice(NamedTuple):
    path: Path
    offset: int
    size: int


Blob = bytes | FileSlice


def size_of(blob: Blob) -> int:
    return len(blob) if isinstance(blob, bytes) else blob.size


class BlobReader(io.RawIOBase):
    """A blob as a seekable file. `failure` keeps a read error that a C library would only garble."""

    def __init__(self, blob: Blob) -> None:
        self.size = size_of(blob)
        self.failure: OSError | None = None
        self._blob = blob
        self._position = 0
        self._descriptor = -1
        self.version: str | None = None
        if isinstance(blob, FileSlice) and not isinstance(blob.path, RemotePath):
            self._descriptor = os.open(blob.path, os.O_RDONLY)
            self.version = version_of(os.fstat(self._descriptor))
            saw(blob.path, self.version)

    def read_at(self, position: int, size: int) -> bytes:
        size = max(0, min(size, self.size - position))
        if isinstance(self._blob, bytes):
            return self._blob[position : position + size]
        try:
            path, offset = self._blob.path, self._blob.offset + position
            if isinstance(path, RemotePath):
                data = path.read_at(offset, size)
            else:
                data = os.pread(self._descriptor, size, offset)
            if len(data) < size:
                raise OSError(f"{self._blob.path} became shorter while it was being read")
        except OSError as error:
            self.failure = error
            raise
        return data

    def read(self, size: int = -1) -> bytes:
        data = self.read_at(self._position, self.size if size < 0 else size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
        super().close()


def open_file(path: Path) -> BlobReader:
    reader = BlobReader(FileSlice(path, 0, (status := path.stat()).st_size))
    reader.version = reader.version or version_of(status)
    return reader


def read_all(blob: Blob) -> bytes:
    if isinstance(blob, bytes):
        return blob
    with BlobReader(blob) as reader:
        return reader.read()
