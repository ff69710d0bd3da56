"""From what the user typed to a folder and the files in it that hold rows."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

from vlmprep.errors import UsageError
from vlmprep.hub import HUB_ID, HubDataset
from vlmprep.shards.dataset import Dataset
from vlmprep.shards.folder import META
from vlmprep.sources import selection
from vlmprep.sources.containers import container_of
from vlmprep.sources.places import list_files
from vlmprep.sources.selection import DEFAULT_SUBSET, RowFile
from vlmprep.sources.spec import SourceOptions

_CARD = "README.md"
_FORMATS = "Parquet, Arrow, JSON, JSONL, CSV or WebDataset"


@dataclass(frozen=True)
class Source:
    name: str
    """An absolute path or glob, or a Hub id."""
    on_hub: bool = False
    mantis: bool = False

    @classmethod
    def named(cls, name: str | os.PathLike[str], mantis: bool = False) -> "Source":
        name = os.path.expanduser(name)
        if HUB_ID.fullmatch(name) and not (os.path.lexists(name) or container_of(name) or mantis):
            return cls(name, on_hub=True)
        return cls(os.path.abspath(name), mantis=mantis)


@dataclass(frozen=True)
class Located:
    root: Path
    files: list[RowFile]
    commit: str | None = None
    whole: bool = True
    """False if only the first file was downloaded, for a preview."""


def locate(source: Source, options: SourceOptions, preview: bool = False) -> Located:
    if source.on_hub:
        return _on_hub(source, options, preview)
    if options.revision:
        raise UsageError(f"--revision is for a dataset on the Hub, and {source.name} is a local path.")
    path = Path(source.name)
    if path.is_dir():
        root, files = path, _in_folder(path, source.mantis)
    elif source.mantis:
        raise UsageError(f"--source-dir {path} is not a folder. To download from the Hub, use --repo.")
    else:
        root, files = _matching(source.name)
    return Located(root, _chosen(files, source, options))


def _chosen(files: list[RowFile], source: Source, options: SourceOptions) -> list[RowFile]:
    if files:
        return selection.choose(files, options, source.name)
    if source.mantis:
        raise UsageError(
            f"{source.name} has no <subset>/train-*.parquet or val-*.parquet. Give the folder that holds "
            "Mantis's subset folders. For another layout, use 'vlmprep prepare'."
        )
    raise UsageError(f"{source.name} has no {_FORMATS} files, and no images or clips with captions.")


def _matching(pattern: str) -> tuple[Path, list[RowFile]]:
    alone = os.path.isfile(pattern)
    paths = [pattern] if alone else sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    if not paths:
        raise UsageError(f"{pattern} does not exist. Give a folder, a file, a quoted glob or a Hub id.")
    root = Path(os.path.commonpath([os.path.dirname(path) for path in paths]))
    names = [os.path.relpath(path, root) for path in paths]
    files = [
        selection.row_file(name, container, alone) for name in names if (container := container_of(name))
    ]
    if not files:
        raise UsageError(
            f"{pattern} is not a {_FORMATS} file. For media with caption files, give their folder."
        )
    return root, files


def _in_folder(root: Path, mantis: bool) -> list[RowFile]:
    if mantis:
        return selection.mantis_files(list_files(root, depth=2), root.name)
    if (root / "dataset_dict.json").is_file() or (root / "state.json").is_file():
        return _saved_to_disk(root)
    if (root / META / "split.yaml").is_file():
        splits = Dataset(root).splits.items()
        return [
            RowFile(shard, "webdataset", DEFAULT_SUBSET, split)
            for split, shards in splits
            for shard in shards
        ]
    names = list_files(root)
    return _listed(root, names) or selection.files_by_name(names)


def _listed(root: Path, names: list[str]) -> list[RowFile]:
    if _CARD not in names:
        return []
    return selection.files_by_card((root / _CARD).read_text(encoding="utf-8-sig", errors="replace"), names)


def _saved_to_disk(root: Path) -> list[RowFile]:
    import datasets

    try:
        saved = datasets.load_from_disk(str(root), keep_in_memory=False)
    except Exception as error:  # It raises many kinds for a damaged folder.
        raise UsageError(f"{root} looks like a save_to_disk folder, but can't be opened: {error}") from error
    splits = saved if isinstance(saved, datasets.DatasetDict) else {str(saved.split or "train"): saved}
    return [
        RowFile(os.path.relpath(file["filename"], root), "arrow", DEFAULT_SUBSET, split)
        for split, dataset in splits.items()
        for file in dataset.cache_files
    ]


def _on_hub(source: Source, options: SourceOptions, preview: bool) -> Located:
    hub = HubDataset(source.name, options.revision)
    names = [name for name in hub.files if not name.startswith(".")]
    if source.mantis:
        files = selection.mantis_files(names, source.name.partition("/")[2])
    else:
        files = _listed(hub.fetch([_CARD] if _CARD in names else []), names) or selection.files_by_name(names)
    chosen = _chosen(files, source, options)
    wanted = [file.name for file in chosen if file.name in names] + selection.companions(names, files, chosen)
    if preview and not hub.has(wanted) and chosen[0].name in names:
        return Located(hub.fetch([chosen[0].name]), chosen[:1], hub.commit, whole=False)
    return Located(hub.fetch(wanted), chosen, hub.commit)
