"""From a record to the rows that it gives: mapped, selected, then read. Every row is read here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from vlmprep.core.hashing import stable_hash
from vlmprep.core.rejects import BadRow
from vlmprep.options.groups import SelectionOptions
from vlmprep.sources.containers.record import Columns, Record
from vlmprep.sources.mapping.function import RowFunction
from vlmprep.sources.mapping.reading import Reading, id_of
from vlmprep.sources.mapping.row import Row
from vlmprep.sources.mapping.templates import condition
from vlmprep.sources.source_file import SourceFile


class Entry(NamedTuple):
    """A record, and where it is from."""

    file: int
    row: int
    record: Record


class Parsed(NamedTuple):
    id: str | None
    row: Row | BadRow


@dataclass(frozen=True)
class RowPath:
    options: SelectionOptions
    function: RowFunction | None = None
    cutoffs: Mapping[str, int] = field(default_factory=dict)
    """For each subset that --max-per-subset cuts, the highest rank that is kept."""

    def rank(self, file: SourceFile, number: int) -> int:
        return stable_hash(f"{self.options.seed}/{file.key_prefix}/{number}")

    def mapped(self, columns: Columns) -> list[Columns]:
        """Raises BadRow."""
        return self.function(columns) if self.function else [columns]

    def selects(self, columns: Columns) -> bool:
        """Raises BadRow."""
        return not self.options.where or condition(self.options.where).holds(columns)

    def parse(self, file: SourceFile, number: int, record: Record) -> list[Parsed]:
        """Empty for a record that is left out."""
        if self.cutoffs or self.options.exclude_subset:
            subset = file.subset_of(record)
            if subset in self.options.exclude_subset or self.rank(file, number) > self.cutoffs.get(
                subset, 2**64
            ):
                return []
        if file.repeats == 1 or file.split != "train":
            return self.read(file.reading, record)
        copies = int(
            file.repeats + stable_hash(f"{self.options.seed}/repeat/{file.key_prefix}/{number}") / 2**64
        )
        return [each for _ in range(copies) for each in self.read(file.reading, record)]

    def read(self, reading: Reading, record: Record) -> list[Parsed]:
        id = None
        try:
            id = id_of(columns := record.columns())
            rows = [row for row in self.mapped(columns) if self.selects(row)]
        except BadRow as fault:
            return [Parsed(id or fault.id, fault)]
        return [Parsed(id_of(row) or id, each) for row in rows for each in reading.read_all(row)]
