"""Where a file's rows look for their media."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from natsort import natsorted

from vlmprep.errors import UsageError, VlmprepError
from vlmprep.shards.folder import OutputFolder
from vlmprep.sources.paths import Archive, is_litter

_SEARCHABLE = (".zip", ".tar", ".zip.001")
_COMPRESSED_TAR = re.compile(r"\.(tar\.(gz|bz2|xz)|tgz)$", re.IGNORECASE)
_OF_ONE_SPLIT = re.compile(r"(train|val|test)_images(_part\d+)?\.zip")
_ARCHIVE_DEPTH = 3
_MOST_FOLDERS_NOTED = 1000


@dataclass(frozen=True)
class MediaPlaces:
    roots: list[str]
    archives: list[Archive]
    """Zips and plain tars, in which a member can be looked up."""
    streamed: list[Archive]
    """Compressed tars, which can only be read from start to end."""
    folders: list[str]
    """The roots' subfolders when the job began: if one goes, the source has vanished."""

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "MediaPlaces":
        archives, streamed = ([Archive(**item) for item in value[name]] for name in ("archives", "streamed"))
        return cls(value["roots"], archives, streamed, value["folders"])

    def require(self, path: str) -> None:
        """Before `path` is called missing, make sure that it is not the source itself that has gone."""
        parents = (os.path.join(root, path.partition("/")[0]) for root in self.roots)
        for place in (*self.roots, *(parent for parent in parents if parent in self.folders)):
            if not os.path.isdir(place):
                raise VlmprepError(f"{place} has vanished. Mount or restore it")
        for archive in self.archives:
            if not os.path.exists(archive.path):
                raise VlmprepError(f"{archive.path} has vanished. Mount or restore it")


def list_files(root: Path, depth: int | None = None) -> list[str]:
    """Files under `root`, without litter, and without what a converter has written there."""
    found: list[str] = []

    def walk(folder: str, prefix: str, levels: int, above: frozenset[str]) -> None:
        if (real := os.path.realpath(folder)) in above:
            return  # A link back to a parent.
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_litter(entry.name):
                    continue
                if not entry.is_dir():
                    found.append(prefix + entry.name)
                elif levels != 1 and os.access(entry.path, os.R_OK) and not _is_output(Path(entry.path)):
                    walk(entry.path, f"{prefix}{entry.name}/", levels - 1, above | {real})

    try:
        walk(str(root), "", depth or 0, frozenset())
    except OSError as error:
        raise UsageError(f"Can't list {error.filename}: {error.strerror}.") from error
    return sorted(found)


def _is_output(folder: Path) -> bool:
    out = OutputFolder(folder)
    return out.meta.is_dir() or out.plan.exists() or (out.own / "tmp").is_dir()


class PlaceFinder:
    """Finds the archives under media roots, listing each root once."""

    def __init__(self, not_media: set[str]) -> None:
        self._not_media = not_media
        self._archives_under = lru_cache(maxsize=None)(self._list_archives)

    def _list_archives(self, root: Path) -> list[str]:
        names = list_files(root, _ARCHIVE_DEPTH)
        archives = (
            name for name in names if name.lower().endswith(_SEARCHABLE) or _COMPRESSED_TAR.search(name)
        )
        return natsorted(name for name in archives if str(root / name) not in self._not_media)

    def find(self, roots: list[Path], shared_root: Path | None = None, split: str = "") -> MediaPlaces:
        """`shared_root` also holds other subsets."""
        archives: dict[str, Archive] = {}
        all_roots = list(dict.fromkeys([*roots, *([shared_root] if shared_root else [])]))
        for root in all_roots:
            for name in _for_split(self._archives_under(root), split):
                folder = name[: name.rfind("/") + 1]
                found = Archive(str(root / name), folder, needs_folder=bool(folder) and root not in roots)
                archives.setdefault(found.path, found)
        folders = sorted(str(path) for root in all_roots for path in _subfolders(root))
        return MediaPlaces(
            [str(root) for root in all_roots],
            [archive for archive in archives.values() if not _COMPRESSED_TAR.search(archive.path)],
            [archive for archive in archives.values() if _COMPRESSED_TAR.search(archive.path)],
            folders[:_MOST_FOLDERS_NOTED],
        )


def _for_split(archives: list[str], split: str) -> list[str]:
    """Those named for `split` come first.

    Where each split has its own images, as in Mantis, names may repeat between them. An image that is
    missing from one split must not be replaced by another's.
    """
    owners = {name: match[1] for name in archives if (match := _OF_ONE_SPLIT.fullmatch(Path(name).name))}
    with_own = {Path(name).parent for name, owner in owners.items() if owner == split}
    usable = (n for n in archives if owners.get(n, split) == split or Path(n).parent not in with_own)
    return sorted(usable, key=lambda name: not Path(name).name.startswith(split))


def _subfolders(root: Path) -> list[str]:
    with os.scandir(root) as entries:
        return [entry.path for entry in entries if entry.is_dir() and not is_litter(entry.name)]
