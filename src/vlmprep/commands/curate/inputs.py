"""The samples that a curation starts from, as one table."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from vlmprep.commands.curate.leaks import image_files, is_dataset
from vlmprep.commands.curate.settings import CurationSettings
from vlmprep.core.arrays import first_alike
from vlmprep.core.errors import UsageError
from vlmprep.core.problems import Problem
from vlmprep.dataset.format.writer import MAX_KEY_LENGTH
from vlmprep.dataset.judged import Judged
from vlmprep.dataset.opening import Selection, open_datasets
from vlmprep.dataset.setup import Setup, dataset_path
from vlmprep.dataset.tables import joined, scan_jobs, scanned, table_of_selection, without_excluded
from vlmprep.media.images import Depth
from vlmprep.models.target import Target
from vlmprep.options.budget import Budget
from vlmprep.sources.find.splits import split_called
from vlmprep.storage.paths import path_of

_KEY_LETTERS = r"A-Za-z0-9_+=,()\[\]@-"
_NEED_DECODING = {Problem.DAMAGED_IMAGE.code, Problem.UNDECODABLE_IMAGE.code}


def open_inputs(paths: Sequence[str]) -> list[Selection]:
    selections = [selection for path in paths for selection in open_datasets(dataset_path(path_of(path)))]
    if not selections or len({(each.dataset.split_file, str(each.renamed)) for each in selections}) < len(
        selections
    ):
        raise UsageError("Name each dataset once. To see more of one, give it a --weight in 'vlmprep blend'.")
    return selections


def fingerprint(path: str) -> str:
    """Of a dataset or a folder of images, without reading shards or images."""
    root, digest = path_of(path), xxhash.xxh3_64()
    if not root.exists():
        return ""
    if not is_dataset(root):
        files = [root / name for name in image_files(root)]
    else:
        files = []
        for selection in open_inputs([path]):
            dataset, shards = selection.dataset, selection.shards()
            hashes = dataset.written
            digest.update(ascii((shards, sorted(dataset.excludes), dataset.field_map, hashes)).encode())
            files += [] if hashes else [dataset.root / name for name, _ in shards]
    for file in (file for file in files if file.exists()):
        status = file.stat()
        digest.update(ascii((file.name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def judged_inputs(settings: CurationSettings, target: Target, workers: int | None) -> Judged:
    """Judged as they would be in the output, whose processor keeps every frame."""
    selections, tables = open_inputs(settings.datasets), []
    for selection in selections:
        table = table_of_selection(selection, target, workers)
        if settings.decode_images or not _NEED_DECODING.isdisjoint(settings.drop):
            table = _with_decoding(table, selection, target, workers)
        names = pc.dictionary_encode(table["split"]).combine_chunks()
        splits = pa.array(map(split_called, names.dictionary.to_pylist()), pa.string()).take(names.indices)
        tables.append(table.set_column(table.schema.get_field_index("split"), "split", splits))
    if not len(table := joined(tables).combine_chunks()):
        raise UsageError(f"{settings.datasets[0]} has no samples in any split. See its .nv-meta/split.yaml.")
    target = Target(target.spec, keep_frames=True)
    return Judged(
        Setup(path_of(settings.datasets[0]), selections, target, Budget.among(vars(settings))), table
    )


def _with_decoding(table: pa.Table, selection: Selection, target: Target, workers: int | None) -> pa.Table:
    decoded = scanned(selection.dataset, scan_jobs(selection, target, Depth.PIXELS), workers)
    decoded = without_excluded(decoded, selection.dataset)
    order = [("shard", "ascending"), ("offset", "ascending")]
    problems = decoded.sort_by(order)["media_problems"].take(pc.sort_indices(pc.sort_indices(table, order)))
    return table.set_column(table.schema.get_field_index("media_problems"), "media_problems", problems)


def unique_keys(table: pa.Table) -> pa.Array:
    """Each sample's own key, unless an earlier one has it or it is unfit. Then its position is added."""
    keys = table["key"].combine_chunks()
    first = first_alike(pc.dictionary_encode(keys).indices.to_numpy())
    is_fit = pc.match_substring_regex(keys, f"^[{_KEY_LETTERS}]{{1,{MAX_KEY_LENGTH}}}$").to_numpy(False)
    changes = ~is_fit | (first != np.arange(len(keys)))
    taken = keys.filter(~changes)
    rows, salt = np.flatnonzero(changes).tolist(), 0
    stems = [
        re.sub(f"[^{_KEY_LETTERS}]", "_", key)[: MAX_KEY_LENGTH - 20]
        for key in keys.filter(changes).to_pylist()
    ]
    while True:
        new = pa.array([f"{stem}-{row + salt:x}" for stem, row in zip(stems, rows, strict=True)], pa.string())
        if not pc.any(pc.is_in(new, taken)).as_py():
            return pc.replace_with_mask(keys, pa.array(changes), new)
        salt += len(keys)
