"""The plan of a curation. Planning decides what is removed and the order; chunks only read and write."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from vlmprep.commands.curate.choosing import choose
from vlmprep.commands.curate.inputs import fingerprint, judged_inputs, lineage, unique_keys
from vlmprep.commands.curate.order import ORDER, PAIRS, write_order
from vlmprep.commands.curate.settings import CurationSettings
from vlmprep.commands.curate.worker import CurationWorker
from vlmprep.commands.writing.job import DatasetJob
from vlmprep.commands.writing.plan import Worker
from vlmprep.commands.writing.planning import target_of
from vlmprep.core.errors import UsageError
from vlmprep.dataset.fetching import SampleFetcher, StoredDataset
from vlmprep.dataset.format.checksums import file_digest
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.models.target import Target
from vlmprep.options.groups import RunOptions
from vlmprep.storage.paths import on_disk, path_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CurationPlan(DatasetJob):
    kind = "curate"
    lists_removed = True
    keeps_order = True
    settings: CurationSettings
    parts: list[StoredDataset]
    fingerprints: dict[str, str]
    inputs: list[dict[str, Any]]
    checksums: dict[str, str]
    """Of the inputs' shards, where their manifests have them."""
    chunks: list[int]
    """The number of samples in each."""

    @classmethod
    def make(cls, out: OutputFolder, settings: CurationSettings, run: RunOptions, target: Target) -> Self:
        marks = {str(path): fingerprint(str(path)) for path in (*settings.datasets, *settings.against)}
        judged = judged_inputs(settings, target, run.num_workers)
        removals = choose(judged, keys := unique_keys(judged), settings, run.num_workers)
        if not len(removals.left):
            reasons = ", ".join(f"{reason} {count:,}" for reason, count in removals.by_reason().items())
            raise UsageError(f"Every sample would be removed ({reasons}), so nothing was written.")
        spool, chunks = write_order(out, judged, keys, removals, settings)
        selections = judged.setup.selections
        return cls(
            settings=settings,
            parts=list(SampleFetcher.of(selections).parts),
            fingerprints=marks,
            inputs=lineage(selections, judged.table),
            checksums={
                str(each.dataset.root / name): each.dataset.written[name].xxh3_128
                for each in selections
                for name, _ in each.shards()
                if name in each.dataset.written
            },
            chunks=chunks,
            spool=spool,
        )

    @property
    def validation_fraction(self) -> float:
        return self.settings.validation_fraction

    def chunk_sizes(self) -> dict[int, int | None]:
        return dict(enumerate(self.chunks))

    @property
    def rows(self) -> int:
        return sum(self.chunks)

    def sources(self) -> dict[str, Any]:
        roots = [part.root for part in self.parts]
        return {"datasets": roots, "inputs": self.inputs, "fingerprints": self.fingerprints}

    def replaced_inputs(self) -> list[str]:
        marks = self.fingerprints.items()
        return [f"{path} has changed" for path, mark in marks if fingerprint(path) not in ("", mark)]

    def changed_inputs(self) -> list[str]:
        return [
            f"{path} has changed" for path, mark in self.fingerprints.items() if fingerprint(path) != mark
        ]

    def worker(self, out: OutputFolder, run: RunOptions) -> Worker:
        order = out.spool / self.spool / ORDER
        # Each chunk checks a share. The receipts tell that all have copied from the checked version.
        shards, count = list(self.checksums.items()), len(self.chunks)
        shares = [dict(shards[chunk::count]) for chunk in range(count)]
        fetcher = SampleFetcher(self.parts)
        return CurationWorker(out, fetcher, order, shares, self.settings, run, self.target(out))

    def mend(self, out: OutputFolder) -> None:
        if file_digest(on_disk(out.spool / self.spool / ORDER)) != self.spool:
            log.warning(f"The order of the samples in {out.spool} is missing or damaged. Making it again.")
            if self.make(out, self.settings, RunOptions(), target_of(self.settings)).spool != self.spool:
                raise UsageError(f"The datasets have changed since {out.root} was planned. Add --overwrite.")

    def publish_extras(self, out: OutputFolder) -> None:
        if (pairs := out.spool / self.spool / PAIRS).is_file():
            out.write(out.matches, pairs.read_bytes())
        with out.replacing(out.input_rejects) as merged:
            for each in self.inputs:
                folder = OutputFolder(path_of(each["root"]))
                for file in filter(lambda file: file.is_file(), (folder.input_rejects, folder.rejects)):
                    with file.open("rb") as lines, suppress(ValueError):  # A damaged one only ends early.
                        for reject in map(json.loads, lines):
                            merged.write(json.dumps({"dataset": each["name"]} | reject).encode() + b"\n")
