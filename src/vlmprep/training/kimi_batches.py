"""Batches for Kimi-K2.5, and their division into pipeline micro-batches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from vlmprep.core.errors import UsageError
from vlmprep.models.families.kimi_k25 import KimiK25
from vlmprep.options.budget import Budget
from vlmprep.training.example import Example
from vlmprep.training.fitting import fit_example
from vlmprep.training.processors import require_family
from vlmprep.training.sequence import IGNORE_LABEL, MEDIA_FIELDS, TokenSequence, media_tensors, pad
from vlmprep.training.tokenizing import tokenize

_PER_SAMPLE = (
    "input_ids",
    "attention_mask",
    "labels",
    "n_images_per_sample",
    "n_videos_per_sample",
    "__keys__",
)


def kimi_collate(
    examples: Sequence[Mapping[str, Any]],
    processor: Any,
    budget: Budget | None = None,
    *,
    max_length: int | None = None,
) -> dict[str, torch.Tensor]:
    """Collate examples in NeMo Automodel's form, one row each.

    Long ones are fitted. A collate can't skip, so the limits on images and visual tokens do not apply.
    `max_length` replaces `seq_length`, and pads every row to it.
    """
    family = require_family(processor, KimiK25)
    budget = replace(budget or Budget(), max_num_images=None, max_visual_tokens=None)
    if max_length is not None:
        budget = replace(budget, seq_length=max_length)
    fitted = (fit_example(Example.from_inline(example), processor, family, budget) for example in examples)
    sequences = [tokenize(each, processor, family).cut(budget.seq_length) for each in fitted]
    return kimi_batch(sequences, max_length, processor)


def kimi_batch(
    sequences: Sequence[TokenSequence], width: int | None, processor: Any
) -> dict[str, torch.Tensor]:
    """Pad to `width`, or to the longest sequence."""
    width = width or max(map(len, sequences))
    batch = {
        "input_ids": torch.stack([pad(s.ids, width, processor.tokenizer.pad_token_id) for s in sequences]),
        "attention_mask": torch.stack([pad(torch.ones_like(s.ids), width, 0) for s in sequences]),
        "labels": torch.stack([pad(s.labels, width, IGNORE_LABEL) for s in sequences]),
    }
    for kind in MEDIA_FIELDS:
        # Chunking finds a sample's grid rows by these counts, so a video counts once for each of its rows.
        counts = [sum(len(item.grids) for item in s.media if item.kind == kind) for s in sequences]
        batch[f"n_{kind}s_per_sample"] = torch.tensor(counts)
    return _with_automodel_grids(batch | media_tensors(sequences))


def split_microbatches(batch: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Divide a batch as `torch.chunk` divides its rows, each part with the media of its own samples."""
    if count < 1:
        raise UsageError(f"The number of micro-batches is {count}. Give a number above 0.")
    rows = len(batch["input_ids"])
    size = math.ceil(rows / count)
    return [_slice(batch, start, start + size) for start in range(0, rows, size)]


def _slice(batch: Mapping[str, Any], start: int, end: int) -> dict[str, Any]:
    part = {name: batch[name][start:end] for name in _PER_SAMPLE if name in batch}
    for kind, (pixels, grids) in MEDIA_FIELDS.items():
        if grids not in batch:
            continue
        counts, patches = batch[f"n_{kind}s_per_sample"], batch[grids].prod(-1)
        first, last = int(counts[:start].sum()), int(counts[:end].sum())
        if first < last:
            part[grids] = batch[grids][first:last]
            part[pixels] = batch[pixels][int(patches[:first].sum()) : int(patches[:last].sum())]
    return _with_automodel_grids(part)


def _with_automodel_grids(batch: dict[str, Any]) -> dict[str, Any]:
    """NeMo Automodel's Kimi model has a name of its own for the image grids."""
    return batch | {"grid_thws": batch["image_grid_thw"]} if "image_grid_thw" in batch else batch
