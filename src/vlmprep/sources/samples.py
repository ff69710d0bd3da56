"""The first stage: a record becomes a draft, with its key and its split."""

from dataclasses import replace

from vlmprep.commands.convert.draft import Draft
from vlmprep.commands.convert.spool import Entry
from vlmprep.core.hashing import stable_hash
from vlmprep.core.sample import BadRow, Clip, Origin, Reason, Reject, Row
from vlmprep.dataset.format.writer import MAX_KEY_LENGTH
from vlmprep.options.groups import ConversionOptions
from vlmprep.sources.archives.media_store import MediaStore, MediaStores
from vlmprep.sources.archives.spill import Spill
from vlmprep.sources.find.splits import split_called
from vlmprep.sources.source_file import SourceFile
from vlmprep.sources.survey import Survey
from vlmprep.steps.clips import are_animations, clip_hash


def split_of(file: SourceFile, row: Row, options: ConversionOptions) -> str:
    return split_called(row.split, tuple(options.map_split)) if row.split else file.split


def _separate_animations(clip: Clip, store: MediaStore) -> list[Clip]:
    if isinstance(clip.source, tuple) and are_animations(clip, store):
        return [replace(clip, source=source) for source in clip.source]
    return [clip]


class RowReader:
    def __init__(self, source: Survey, options: ConversionOptions, spill: Spill) -> None:
        self._source, self._options, self.stores = source, options, MediaStores(spill)
        self.splits_seen: dict[str, str] = {}
        """The source's names for splits, and what each was taken for."""

    def store(self, places: int) -> MediaStore:
        return self.stores[self._source.places[places]]

    def read(self, entry: Entry) -> list[Draft | Reject]:
        """One for each sample that the record gives."""
        file = self._source.files[entry.file]
        origin = Origin(file.name, entry.row, entry.record.line)
        parsed = self._source.path.parse(file, entry.row, entry.record)
        results: list[Draft | Reject] = []
        clips: list[int] = []
        for number, (id, row) in enumerate(parsed):
            key = f"{file.key_prefix}__{entry.row:06}" + (f"-{number}" if len(parsed) > 1 else "")
            try:
                if isinstance(row, BadRow):
                    raise row
                if len(key) > MAX_KEY_LENGTH:
                    raise BadRow(Reason.OVER_LIMIT, f"its key {key} is too long. Shorten the file's name")
                split = self.splits_seen[row.split or file.source_split] = split_of(file, row, self._options)
                store = self.store(file.places_of(split))
                row.clips = [each for clip in row.clips for each in _separate_animations(clip, store)]
                own = [clip_hash(clip, store) for clip in row.clips]
            except BadRow as fault:
                results.append(Reject(id, origin, fault.reason, fault.detail))
                continue
            clips += own
            results.append(
                Draft(
                    key=key,
                    id=id,
                    origin=origin,
                    subset=row.subset or file.subset,
                    split=split,
                    row=row,
                    store=store,
                    first_clip=own[0] if own else None,
                    links=own,
                    repairs=list(row.repairs),
                )
            )
        # Finalizing moves those that turn out to share a picture with the other split.
        draw = min(clips, default=0) or stable_hash(f"{file.label}__{entry.row:06}")
        fraction = self._options.validation_fraction
        for draft in results:
            if isinstance(draft, Draft) and draft.split == "train" and fraction:
                draft.draw, draft.split = draw, "val" if draw / 2**64 < fraction else "train"
        return results
