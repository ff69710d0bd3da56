"""Running one chunk. This is the one routine that converts, from a shell or under any scheduler."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from vlmprep.chat import Conversation
from vlmprep.convert.rows import Converted, RowConverter
from vlmprep.convert.streaming import ArchiveJoin
from vlmprep.jobs.fingerprints import archive_mark
from vlmprep.jobs.plan import Chunk, Plan
from vlmprep.jobs.publish import MEMBER_SIZES
from vlmprep.jobs.receipts import Receipt, chunk_file, write_receipt
from vlmprep.jobs.spool import Entry, Spool
from vlmprep.media.decoder import Decoder
from vlmprep.processes import report_progress
from vlmprep.sample import SPLITS, Reject
from vlmprep.shards.folder import OutputFolder
from vlmprep.shards.writer import MEMBERS, ShardWriter, encode_members
from vlmprep.sources.containers import READERS
from vlmprep.sources.containers.record import Record
from vlmprep.sources.containers.tables import TableCursor
from vlmprep.sources.spill import Spill
from vlmprep.tokens.facts import rows_table
from vlmprep.tokens.tally import Tally
from vlmprep.tokens.target import Target

_ROWS_PER_PROGRESS = 100


@dataclass(frozen=True)
class Assignment:
    out: Path
    chunk: int
    decode_timeout: float
    skip: frozenset[int] = frozenset()
    """Spooled rows that are another chunk's."""
    archives: tuple[str, ...] = ()
    """The compressed tars that the leftover chunk has to read again."""
    basis: str = ""


class Worker:
    """What a process keeps from one chunk to the next: the tokenizer, archive indexes, the decoder."""

    current: "Worker | None" = None

    def __init__(self, root: Path, decode_timeout: float) -> None:
        self.out = OutputFolder(root)
        self.plan = plan = Plan.load(self.out)
        self._decoder, self._spill = Decoder(decode_timeout), Spill(self.out.temporary_path)
        self.target = Target(plan.target(self.out), keep_frames=True)
        settings, budget = plan.request.settings, plan.request.budget
        self.converter = RowConverter(
            plan.files, plan.places, settings, budget, self.target, self._decoder, self._spill
        )
        self._cursor: TableCursor | None = None

    @classmethod
    def dismiss(cls) -> None:
        if cls.current:
            cls.current._decoder.close()
            cls.current._spill.clear()
        cls.current = None

    @cached_property
    def _spool(self) -> Spool:
        return Spool(self.out)

    def results(self, assignment: Assignment, receipt: Receipt) -> Iterator[Converted | Reject]:
        chunk = self.plan.chunks[assignment.chunk]
        if chunk.kind in ("archive", "leftover"):
            return self._joined(chunk, assignment, receipt)
        return self.converter.convert(self._entries(chunk))

    def _entries(self, chunk: Chunk) -> Iterable[Entry]:
        if chunk.kind == "spooled":
            return map(self._spool.entry, range(chunk.start, chunk.stop or 0))
        file = self.plan.files[chunk.file]
        path = self.plan.root / file.name
        if chunk.kind == "shard":
            records: Iterable[Record] = islice(READERS[file.container](path), chunk.stop)
        else:
            if self._cursor is None or self._cursor.path != path or self._cursor.position > chunk.start:
                self._cursor = TableCursor(path, chunk.start)
            records = self._cursor.read(chunk.start, chunk.stop or 0)
        return (Entry(chunk.file, row, record) for row, record in enumerate(records, chunk.start))

    def _joined(self, chunk: Chunk, assignment: Assignment, receipt: Receipt) -> Iterator[Converted | Reject]:
        passing, lasting = Spill(self.out.temporary_path), Spill(self.out.temporary_path)
        join = ArchiveJoin(
            self._spool, self.plan.places, lambda row: row not in assignment.skip, passing, lasting
        )
        stores = {file.places: self.converter.store(file.places) for file in self.plan.files}
        archives = [chunk.archive] if chunk.kind == "archive" else assignment.archives
        receipt.media = {path: archive_mark(path) for path in archives}

        def batches() -> Iterator[list[int]]:
            for path in archives:
                yield from join.stream(path)
            yield from join.at_the_end()

        try:
            for places, store in stores.items():
                store.streamed = join.held[places]
            for rows in batches():
                receipt.claimed += rows
                yield from self.converter.convert(map(self._spool.entry, rows))
            if chunk.kind == "archive":
                receipt.partial, receipt.yielded = bool(join.waiting), sorted(assignment.skip)
            else:
                taken, receipt.claimed = assignment.skip.union(receipt.claimed), []
                unclaimed = (row for row in range(chunk.start, chunk.stop or 0) if row not in taken)
                yield from self.converter.convert(map(self._spool.entry, unclaimed))
        finally:
            for store in stores.values():
                store.streamed = {}
            passing.clear()
            lasting.clear()


def run_chunk(assignment: Assignment) -> None:
    worker = Worker.current = Worker.current or Worker(assignment.out, assignment.decode_timeout)
    try:
        receipt = Receipt(assignment.chunk, worker.plan.identity, basis=assignment.basis)
        _write(worker, receipt, worker.results(assignment, receipt))
        receipt.media |= {path: archive_mark(path) for path in sorted(worker.converter.archives_read())}
        write_receipt(worker.out, receipt)
    except BaseException:
        Worker.dismiss()  # Its open files may be the cause.
        raise


def _write(worker: Worker, receipt: Receipt, results: Iterator[Converted | Reject]) -> None:
    out, settings, tally = worker.out, worker.plan.request.settings, Tally(worker.target.prompts)
    facts, places, member_sizes = [], [], []
    rejects: Counter[str] = Counter()
    repairs: Counter[str] = Counter()
    reported = 0
    with ExitStack() as stack:
        caps = settings.max_samples_per_tar, settings.max_bytes_per_tar
        writers = {
            split: stack.enter_context(ShardWriter(out, split, receipt.chunk, *caps)) for split in SPLITS
        }
        reject_file = None
        for result in results:
            receipt.rows += 1
            if isinstance(result, Reject):
                rejects[result.reason] += 1
                reject_file = reject_file or stack.enter_context(
                    out.replacing(chunk_file(out, receipt.chunk, "rejects.jsonl"))
                )
                reject_file.write(orjson.dumps(result.to_json(), option=orjson.OPT_APPEND_NEWLINE))
            else:
                members = encode_members(result.sample)
                shard, offset, size = writers[result.facts.split].add(result.sample.key, members)
                facts.append(result.facts._replace(shard=shard))
                if result.counts:
                    tally.add_known(result.counts)
                else:
                    conversation = Conversation(result.sample.messages, result.sample.tools)
                    tally.add(conversation, result.facts, len(members[MEMBERS.index("json")]))
                places.append((offset, size))
                member_sizes.append([len(member) for member in members])
                repairs.update(result.sample.repairs)
                receipt.repaired += bool(result.sample.repairs)
            if receipt.rows - reported >= _ROWS_PER_PROGRESS or (
                isinstance(result, Converted) and result.sample.videos
            ):
                report_progress(receipt.rows - reported)
                reported = receipt.rows
        for writer in writers.values():
            writer.finish_shard()
            receipt.shards += writer.records
    receipt.rejects, receipt.repairs = dict(rejects), dict(repairs)
    table = rows_table(facts, tally.counts(), places)
    with out.replacing(chunk_file(out, receipt.chunk, "parquet")) as file:
        pq.write_table(table.append_column(MEMBER_SIZES, pa.array(member_sizes, pa.list_(pa.int64()))), file)
    report_progress(receipt.rows - reported)
