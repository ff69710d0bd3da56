"""Moving samples between train and val, once all chunks have told which pictures they show."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vlmprep.commands.writing.chunk import ChunkWriter, write_table
from vlmprep.commands.writing.held_out import held_out
from vlmprep.commands.writing.plan import DatasetPlan
from vlmprep.commands.writing.publish import MEMBER_SIZES, chunk_tables
from vlmprep.core.errors import VlmprepError, explain
from vlmprep.core.processes import run_all
from vlmprep.dataset.format.checksums import shard_digest
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.dataset.format.writer import BLOCK, padded
from vlmprep.dataset.tables import read_parquet
from vlmprep.jobs.plan import Receipt
from vlmprep.jobs.receipts import chunk_file, whole_chunks, write_receipt
from vlmprep.storage.paths import opened_on_disk

log = logging.getLogger(__name__)
Move = tuple[Receipt, list[int]]
"""A chunk, and the rows of its table that change sides."""


def misplaced(out: OutputFolder, plan: DatasetPlan, receipts: list[Receipt]) -> list[Move]:
    if not plan.validation_fraction:
        return []
    tables = [table for _, table in chunk_tables(out, receipts, ["split", "draw", "links"])]
    everything = pa.concat_tables(tables)
    rows = np.flatnonzero(everything["draw"].is_valid())
    drawn = everything.take(rows)
    links = drawn["links"].combine_chunks()
    owners = pc.list_parent_indices(links).to_numpy()
    wanted = held_out(drawn["draw"].to_numpy(), owners, links.flatten().to_numpy(), plan.validation_fraction)
    moves = np.zeros(len(everything), np.bool_)
    moves[rows] = wanted != pc.equal(drawn["split"], "val").to_numpy()
    by_chunk = zip(receipts, np.split(moves, np.cumsum(list(map(len, tables)))[:-1]), strict=True)
    return [(receipt, np.flatnonzero(own).tolist()) for receipt, own in by_chunk if own.any()]


def resplit(out: OutputFolder, plan: DatasetPlan, moves: list[Move], workers: int) -> None:
    log.info(
        f"Moving {sum(len(rows) for _, rows in moves):,} samples, so that val shares no picture with train."
    )
    out.unpublish()
    with closing(run_all(partial(_rewrite, out, plan), moves, workers, lambda _: None)) as outcomes:
        for _, outcome in outcomes:
            if isinstance(outcome, Exception):
                raise VlmprepError(
                    f"{explain(outcome)}. Mend that, and run the same command again."
                ) from outcome


def _rewrite(out: OutputFolder, plan: DatasetPlan, move: Move) -> None:
    """From its own shards, into the bytes that a conversion straight into these splits would give."""
    receipt, rows = move
    with ExitStack() as stack:
        try:
            table = read_parquet(chunk_file(out, receipt.chunk, "parquet"))
            files = {
                each.name: stack.enter_context(opened_on_disk(out.root / each.name))
                for each in receipt.shards
            }
            is_sound = all(shard_digest(files[shard.name]) == shard.xxh3_128 for shard in receipt.shards)
        except FileNotFoundError:
            is_sound = False
        if whole_chunks(out, plan, [receipt.chunk]) != {receipt.chunk: receipt}:
            return  # Another task is at it.
        out.remove(chunk_file(out, receipt.chunk, "json"))
        if not is_sound:
            return  # It now counts as missing.
        splits = table["split"].to_pylist()
        for row in rows:
            splits[row] = "val" if splits[row] == "train" else "train"
        receipt, places = replace(receipt, shards=[], files=dict(receipt.files)), []
        with ChunkWriter(out, plan, receipt) as writer:
            stored = table.select(["key", "shard", "offset", MEMBER_SIZES]).to_pylist()
            for split, sample in zip(splits, stored, strict=True):
                members = _members(files[sample["shard"]], sample["offset"], sample[MEMBER_SIZES])
                places.append(writer.add(split, sample["key"], members))
            writer.finish()
    shards, offsets, _ = zip(*places, strict=True)
    for name, values in (("split", splits), ("shard", shards), ("offset", offsets)):
        table = table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))
    write_table(out, receipt, table)
    write_receipt(out, receipt)


def _members(file: BinaryIO, offset: int, sizes: list[int]) -> list[bytes]:
    members = []
    for size in sizes:
        file.seek(offset + BLOCK)
        members.append(file.read(size))
        offset += BLOCK + padded(size)
    return members
