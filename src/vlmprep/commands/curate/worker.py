"""A curation's chunk: samples are copied, or go through the converters' stages, or are listed as removed."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmprep.commands.convert.draft import Draft
from vlmprep.commands.curate.order import read_chunk
from vlmprep.commands.curate.settings import CurationSettings
from vlmprep.core.sample import BadRow, Origin, Reason, Reject, Removed, Row
from vlmprep.dataset.contents import Contents
from vlmprep.dataset.fetching import Place, SampleFetcher, id_in, places_in
from vlmprep.dataset.format.codec import box_grid, stored_frames
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.jobs.plan import Assignment, Encoded, Receipt
from vlmprep.models.counts.facts import ImageFacts, SampleFacts, TextCounts, VideoFacts
from vlmprep.models.target import TargetSpec
from vlmprep.options.groups import RunOptions, SampleOptions
from vlmprep.sources.archives.media_store import MediaStores
from vlmprep.sources.archives.places import MediaPlaces
from vlmprep.sources.mapping.layouts.layout import as_list
from vlmprep.sources.mapping.reading import Reading
from vlmprep.steps.pipeline import Stages

_READING = Reading("messages", ["messages"], {"images": "image", "videos": "video"})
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
        self._stages = Stages(out, SampleOptions.among(vars(settings) | {"fps": _ANY_RATE}), run, target)
        self._store = MediaStores(self._stages.spill)[MediaPlaces([], [], [], [])]

    def close(self) -> None:
        self._stages.close()

    def results(self, assignment: Assignment, receipt: Receipt) -> Iterator[Encoded | Removed]:
        table, causes = read_chunk(self._order, assignment.chunk)
        for place, row in zip(self._fetcher.ahead(places_in(table)), table.to_pylist(), strict=True):
            if row["cause"] >= 0:
                reason, detail = causes[row["cause"]]
                yield Removed(place.key, self._fetcher.id(place), reason, detail, row["twin"])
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
            row["new_key"], row["split"], row["subset"], "", images, videos, row["media_problems"]
        )
        counts = TextCounts._make(row[name] for name in TextCounts._fields)
        return Encoded(list(self._fetcher.members(place).values()), facts, counts, [])

    def _converted(self, place: Place, row: dict[str, Any]) -> Encoded | Reject:
        contents = self._fetcher.contents(place)
        is_own = self._fetcher.parts[place.part].is_own
        id, origin = id_in(contents.meta), _origin(contents, place)
        id = id if is_own or id else place.key
        try:
            draft = Draft(
                key=row["new_key"],
                id=id,
                origin=origin,
                subset=row["subset"],
                split=row["split"],
                row=_row_of(contents, frozen=not row["may_shrink"]),
                store=self._store,
                earlier_repairs=[
                    name for name in as_list(contents.meta.get("repairs")) if isinstance(name, str)
                ],
                box_grids={n: grid for n in range(len(contents.imgs)) if (grid := box_grid(contents, n))},
            )
        except BadRow as fault:
            return Reject(id, origin, fault.reason, fault.detail)
        draft.repairs += draft.row.repairs
        (result,) = self._stages.convert([draft])
        return result


def _origin(contents: Contents, place: Place) -> Origin:
    """Where the sample first came from. For another tool's, its shard and its offset there."""
    source = contents.meta.get("source")
    if isinstance(source, dict) and isinstance(source.get("file"), str) and type(source.get("row")) is int:
        return Origin(
            source["file"], source["row"], line if type(line := source.get("line")) is int else None
        )
    return Origin(place.shard, place.offset)


def _row_of(contents: Contents, frozen: bool) -> Row:
    if contents.problems or not contents.conversation:
        raise BadRow(Reason.MALFORMED_ROW, " ".join(contents.details.values()) or "it has no conversation")
    if not all(contents.videos):
        raise BadRow(Reason.BROKEN_VIDEO, "a video has no frames")
    videos = [
        {"video": frames, "stored": replace(stored_frames(contents, number), frozen=frozen)}
        for number, frames in enumerate(contents.videos)
    ]
    columns = {"messages": contents.conversation.messages, "tools": contents.conversation.tools}
    row = _READING.read(columns | {"images": contents.imgs, "videos": videos})
    if name := next((each for each in row.references() if isinstance(each, str)), None):
        raise BadRow(Reason.MISSING_MEDIA, f"it names {name[:200]}, which is outside its shard")
    return row
