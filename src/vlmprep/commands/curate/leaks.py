"""--against: training samples that show a benchmark's picture or clip."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from vlmprep.commands.curate.gallery import Gallery
from vlmprep.core.arrays import Ints
from vlmprep.core.errors import UsageError
from vlmprep.core.rejects import BadRow
from vlmprep.core.sample import readable
from vlmprep.dataset.fetching import Place, SampleFetcher, evenly, in_batches
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.dataset.opening import open_datasets
from vlmprep.dataset.setup import dataset_path
from vlmprep.dataset.tables import joined, table_of_selection
from vlmprep.media.likeness import is_flat, sketch
from vlmprep.media.names import is_image_name, is_video_name
from vlmprep.models.counts.fact_tables import table_of
from vlmprep.models.target import Target
from vlmprep.sources.find.listing import list_folder
from vlmprep.storage.paths import path_of

log = logging.getLogger(__name__)
_PLACES = pa.schema(
    zip(Place._fields, (pa.int16(), pa.binary(), pa.int64(), pa.int64(), pa.string()), strict=True)
)


class Original(NamedTuple):
    """A picture of a benchmark."""

    name: str
    benchmark: int
    place: Place
    position: int
    """Among its sample's images, and then its frames."""
    clip: int | None
    frames: int


class Leak(NamedTuple):
    position: int
    original: Original


@dataclass(frozen=True)
class Benchmark:
    path: Path
    fetcher: SampleFetcher | None
    """None for a folder of images."""

    def media(self, place: Place) -> list[list[bytes]]:
        """Its images, and then the frames of each clip."""
        if self.fetcher is None:
            return [[(self.path / os.fsdecode(place.shard)).read_bytes()]]
        contents = self.fetcher.contents(place)
        return [contents.imgs, *contents.videos]


def is_dataset(path: Path) -> bool:
    folder = OutputFolder(path)
    return not dataset_path(path).is_dir() or folder.meta.exists() or folder.plan.exists()


def image_files(folder: Path) -> list[str]:
    listing = list_folder(folder, None)
    for name, cause in listing.unreadable.items():
        raise UsageError(f"--against {folder}: {name} {cause}. Mount or restore it.")
    if clip := next(filter(is_video_name, listing.files), None):
        raise UsageError(
            f"--against {folder} holds clips, such as {clip}. Convert it with decode-frames first."
        )
    if not (names := sorted(filter(is_image_name, listing.files))):
        raise UsageError(f"--against {folder} is no prepared dataset, and has no images. Convert it first.")
    return names


def open_benchmark(
    path: Path, inputs: SampleFetcher, target: Target, workers: int | None
) -> tuple[Benchmark, pa.Table]:
    if not is_dataset(path):
        places = [Place(0, os.fsencode(name), 0, 0, readable(name)) for name in image_files(path)]  # type: ignore[arg-type]
        return Benchmark(path, None), table_of(places, _PLACES)
    selections = open_datasets(dataset_path(path))
    table = joined([table_of_selection(each, target, workers) for each in selections])
    if any(path_of(part.root) == path for part in inputs.parts):
        table = table.filter(pc.not_equal(table["split"], "train"))  # Or all would match themselves.
        if not len(table):
            raise UsageError(f"--against {path} is also an input, and has no val or test sample to match.")
    return Benchmark(path, SampleFetcher.of(selections)), table


def _sketches(number: int, benchmark: Benchmark, places: list[Place]) -> list[tuple[Original, bytes, bytes]]:
    """Each picture with its digest and its sketch, which is empty if it can't be read."""
    found = []
    for place in benchmark.fetcher.ahead(places) if benchmark.fetcher else places:
        position = 0
        for clip, pictures in enumerate(benchmark.media(place)):
            for data in pictures:
                name = f"{readable(benchmark.path.name)}/{place.key}" if benchmark.fetcher else place.key
                original = Original(name, number, place, position, clip or None, len(pictures))
                position, record = position + 1, b""
                with suppress(BadRow):
                    record = sketch(data).tobytes()
                found.append((original, xxhash.xxh3_128_digest(data), record))
    return found


class _Search:
    """Each process gets a copy, which opens the gallery for itself."""

    def __init__(self, fetcher: SampleFetcher, gallery: Path, originals: list[Original]) -> None:
        self._fetcher, self._path, self._originals = fetcher, gallery, originals

    @cached_property
    def _gallery(self) -> Gallery:
        return Gallery(self._path)

    def __call__(self, places: list[Place]) -> list[Leak | None]:
        return [next(self._leaks(place), None) for place in self._fetcher.ahead(places)]

    def _leaks(self, place: Place) -> Iterator[Leak]:
        contents, position = self._fetcher.contents(place), -1
        for clip, pictures in enumerate([contents.imgs, *contents.videos]):
            shared: Counter[object] = Counter()
            for data in pictures:
                position += 1
                try:
                    picture = sketch(data)
                except BadRow:
                    continue
                if clip and is_flat(picture):
                    continue  # Any two clips may fade to black.
                matches = (self._originals[row] for row in self._gallery.like(picture))
                for other_clip, original in {(o.benchmark, o.place, o.clip): o for o in matches}.items():
                    shared[other_clip] += 1
                    # Two clips may share a title card, so one frame in common is not enough.
                    fewer = min(len(pictures), original.frames) if clip and original.clip else 1
                    if shared[other_clip] >= min(fewer, max(2, fewer / 4)):
                        yield Leak(position, original)


def find_leaks(
    fetcher: SampleFetcher,
    table: pa.Table,
    rows: Ints,
    benchmarks: Sequence[tuple[Benchmark, pa.Table]],
    workers: int | None,
) -> Iterator[tuple[int, Leak]]:
    originals, seen = [], set()
    with tempfile.TemporaryDirectory() as scratch:
        with (path := Path(scratch, "sketches")).open("wb") as file:
            for number, (benchmark, places) in enumerate(benchmarks):
                work, unread = partial(_sketches, number, benchmark), []
                for batch in in_batches(work, places, evenly(np.arange(len(places)), 50), workers):
                    for original, digest, record in batch:
                        if not record:
                            unread.append(original.name)
                        elif digest not in seen:
                            seen.add(digest)
                            originals.append(original)
                            file.write(record)
                if unread:
                    log.warning(
                        f"{len(unread):,} pictures of {benchmark.path} can't be read, "
                        f"such as {unread[0]}. Their copies will be missed."
                    )
        if not originals:
            raise UsageError(
                "--against has no picture that can be read. Give a dataset with images or clips."
            )
        batches = evenly(rows)
        found = in_batches(_Search(fetcher, path, originals), table, batches, workers)
        for batch_rows, leaks in zip(batches, found, strict=True):
            yield from ((row, leak) for row, leak in zip(batch_rows.tolist(), leaks, strict=True) if leak)
