"""Energon's bookkeeping fields, read from its base classes because they differ between releases."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from megatron.energon import Batch, Sample


def sample_metadata(source: Any) -> dict[str, Any]:
    """What a Sample needs in order to stand for `source`, a crude sample or another Sample."""
    names = [field.name for field in fields(Sample)]
    if isinstance(source, Mapping):
        return {name: source.get(name) for name in names}
    return {name: getattr(source, name, None) for name in names}


def batch_metadata(samples: Sequence[Any]) -> dict[str, Any]:
    """What a Batch of `samples` needs: nothing in Energon 6."""
    known = {
        "__key__": [sample.__key__ for sample in samples],
        "__restore_key__": (),  # Energon fills it in.
        "__subflavors__": [sample.__subflavors__ for sample in samples],
        "__sources__": tuple(source for s in samples for source in getattr(s, "__sources__", None) or ()),
    }
    return {field.name: known[field.name] for field in fields(Batch) if field.name in known}
