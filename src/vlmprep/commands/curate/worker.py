"""A curation's chunk: samples are copied, or go through the converters' steps, or are listed as removed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vlmprep.commands.curate.order import read_chunk
from vlmprep.commands.curate.settings import CurationSettings
from vlmprep.commands.writing.encoding import Encoded
from vlmprep.core.problems import mask_named
from vlmprep.core.rejects import Reject, Removed
from vlmprep.core.sample import Sample
from vlmprep.dataset.fetching import Place, SampleFetcher, places_in
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.jobs.plan import Assignment, Receipt
from vlmprep.models.counts.facts import ImageFacts, SampleFacts, TextCounts, VideoFacts
from vlmprep.models.target import TargetSpec
from vlmprep.options.groups import RunOptions, SampleOptions
from vlmprep.sources.archives.media_store import MediaStores
from vlmprep.sources.archives.places import MediaPlaces
from vlmprep.sources.archives.spill import Spill
from vlmprep.sources.stored import stored_sample
from vlmprep.steps.pipeline import Pipeline

_ANY_RATE = 1e6


class CurationWorker:
    def __init__(
        self,
        out: OutputFolder,
        fetcher: SampleFetcher,
        order: Path,
        settings: CurationSettings,
        run: RunOptions,
        target: TargetSpec,
    ) -> None:
        self._fetcher, self._order = fetcher, order
        options, spill = SampleOptions.among(vars(settings) | {"fps": _ANY_RATE}), Spill(out.temporary_path)
        nowhere = MediaStores(spill)[MediaPlaces([], [], [], [])]  # All media are in their samples.
        self._pipeline = Pipeline(target, options, lambda _: nowhere, spill, run.decode_timeout)

    def close(self) -> None:
        self._pipeline.close()

    def results(self, assignment: Assignment, receipt: Receipt) -> Iterator[Sample | Encoded | Removed]:
        table, causes = read_chunk(self._order, assignment.chunk)
        for place, row in zip(self._fetcher.ahead(places_in(table)), table.to_pylist(), strict=True):
            if row["cause"] >= 0:
                reason, detail = causes[row["cause"]]
                yield Removed(place.key, self._fetcher.trace(place)["id"], reason, detail, row["twin"])
            elif row["as_it_is"]:
                yield self._copied(place, row)
            elif isinstance(result := self._converted(place, row), Reject):
                yield Removed(place.key, result.id, result.reason, result.detail, reject=result)
            else:
                yield result

    def _copied(self, place: Place, row: dict[str, Any]) -> Encoded:
        images = [ImageFacts(**image) for image in row["images"]]
        videos = [VideoFacts(**video) for video in row["videos"]]
        facts = SampleFacts(
            row["new_key"], row["split"], row["subset"], "", images, videos, mask_named(row["media_problems"])
        )
        counts = TextCounts._make(row[name] for name in TextCounts._fields)
        counts = counts._replace(text_problems=mask_named(row["text_problems"]))
        return Encoded(list(self._fetcher.members(place).values()), facts, counts)

    def _converted(self, place: Place, row: dict[str, Any]) -> Sample | Reject:
        names = {name: row[name] for name in ("subset", "split", "may_shrink")}
        (result,) = self._pipeline([stored_sample(self._fetcher, place, key=row["new_key"], **names)])
        return result
