"""The file that tells each chunk its samples: an Arrow batch for each, mapped and not loaded."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from vlmprep.commands.curate.choosing import Removals, drawn
from vlmprep.commands.curate.settings import CurationSettings
from vlmprep.core.arrays import Bools, Ints, first_alike
from vlmprep.core.problems import FITTING, Problem, Verdict, mask_of
from vlmprep.dataset.fetching import SampleFetcher
from vlmprep.dataset.format.checksums import file_digest
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.dataset.judged import Judged
from vlmprep.models.fitting import is_within
from vlmprep.storage.paths import on_disk

ORDER, PAIRS = "order.arrow", "pairs.json"
_REMOVALS_IN_A_CHUNK = 10_000
_ABOUT_THE_BUDGET = (
    Problem.TOO_MANY_IMAGES,
    Problem.TOO_MANY_VISUAL_TOKENS,
    Problem.ANSWER_BEYOND_LENGTH,
    Problem.TOO_LONG_TO_PACK,
    Problem.MEDIA_CUT,
    Problem.TEXT_CUT,
    Problem.FRAMES_CUT,
)


def _leaders(judged: Judged, removals: Removals, settings: CurationSettings) -> Ints:
    """For each sample, the first of those that it may be merged with."""
    leaders = np.arange(len(judged))
    if settings.merge_rows:
        groups = judged.table["merge_group"].to_numpy()
        for rows in judged.groups("split").values():
            rows = rows[(groups[rows] != 0) & (removals.cause[rows] < 0)]
            leaders[rows] = rows[first_alike(groups[rows])]
    return leaders


def chunk_rows(
    judged: Judged, removals: Removals, leaders: Ints, settings: CurationSettings
) -> Iterator[Ints]:
    """Even parts of each split, and then the samples that are removed. A leader's followers stay with it."""
    sizes, places = judged.table["size"].to_numpy(), np.zeros(len(judged), np.int64)
    for split, rows in judged.groups("split").items():
        if len(rows := rows[removals.cause[rows] < 0]):
            own = rows[leaders[rows] == rows]
            own = own if settings.no_shuffle else own[drawn(settings.seed, f"order/{split}", len(own))]
            # With a tenth to spare, so that a shard of larger samples is not cut in two.
            by_bytes = sizes[own].sum() / (0.9 * settings.max_bytes_per_tar)
            shards = math.ceil(max(len(own) / settings.max_samples_per_tar, by_bytes))
            places[own] = np.arange(len(own))
            rows = rows[np.argsort(places[leaders[rows]], kind="stable")]
            starts = [places[part[0]] for part in np.array_split(own, min(shards, len(own)))]
            yield from np.split(rows, np.searchsorted(places[leaders[rows]], starts[1:]))
    removed = np.flatnonzero(removals.cause >= 0)
    yield from (
        removed[at : at + _REMOVALS_IN_A_CHUNK] for at in range(0, len(removed), _REMOVALS_IN_A_CHUNK)
    )


def _as_they_are(judged: Judged, settings: CurationSettings) -> Bools:
    """Our own samples that have nothing to repair, and that need no fitting."""
    is_own = np.array([part.is_own for part in SampleFetcher.of(judged.setup.selections).parts])
    harmless = mask_of([Problem.MEDIA_MOVED, Problem.WRONG_TIMESTAMPS, *FITTING])
    harmless |= Problem.MASKED_ANSWER_TRAINED.bit
    if settings.over_budget == "keep":
        harmless |= mask_of(_ABOUT_THE_BUDGET)
    is_sound = ~(judged.outcomes.problems | judged.costs.problems).has(~harmless)
    return np.asarray(is_own[judged.table["part"].to_numpy()] & is_sound & ~_may_shrink(judged, settings))


def _may_shrink(judged: Judged, settings: CurationSettings) -> Bools:
    budget, videos = judged.setup.budget, judged.samples.videos
    is_over = ~is_within(judged.whole, judged.rules, budget) | (judged.outcomes.verdict > Verdict.ALTERED)
    if "max_num_frames" in judged.rules.limits and budget.max_num_frames:
        is_over |= videos.total(videos["frames"] > budget.max_num_frames) > 0
    return np.asarray(is_over & (settings.over_budget == "fit"))


def write_order(
    out: OutputFolder, judged: Judged, keys: pa.Array, removals: Removals, settings: CurationSettings
) -> tuple[str, list[int]]:
    """The name of its folder in the spool, which follows from its content, and each chunk's size."""
    leaders = _leaders(judged, removals, settings)
    more = {
        "leader": leaders,
        "new_key": keys,
        "cause": removals.cause,
        "twin": pa.array(map(removals.twins.get, range(len(judged))), pa.string(), size=len(judged)),
        "as_it_is": _as_they_are(judged, settings),
        "may_shrink": _may_shrink(judged, settings),
    }
    table = pa.table({name: judged.table[name] for name in judged.table.column_names} | more)
    table = table.replace_schema_metadata({"causes": json.dumps(removals.causes)})
    draft, sizes = out.temporary_path(), []
    try:
        with out.replacing(draft) as file, pa.ipc.new_file(file, table.schema) as writer:
            for rows in chunk_rows(judged, removals, leaders, settings):
                writer.write_batch(table.take(rows).combine_chunks().to_batches()[0])
                sizes.append(len(rows))
        name = str(file_digest(draft))
        out.write_json(out.spool / name / PAIRS, removals.pairs)
        out.move_in(draft, out.spool / name / ORDER)
    finally:
        draft.unlink(missing_ok=True)
    return name, sizes


def read_chunk(path: Path, chunk: int) -> tuple[pa.Table, list[tuple[str, str]]]:
    """Its rows, and the causes that their `cause` counts in."""
    reader = pa.ipc.open_file(pa.memory_map(os.fsencode(on_disk(path))))
    return pa.Table.from_batches([reader.get_batch(chunk)]), json.loads(reader.schema.metadata[b"causes"])
