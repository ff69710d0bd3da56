"""A blend for a trainer that reads each sample of a list once, and draws none by weight."""

import math
from collections.abc import Sequence


def blended_sizes(sizes: Sequence[int], shares: Sequence[float | None]) -> list[int]:
    """How often each part is read in an epoch. None is cut short, so the others are repeated."""
    known = [share for share in shares if share is not None and not math.isnan(share)]
    if len(known) < len(sizes):
        return list(sizes)
    parts = list(zip(sizes, known, strict=True))
    total = max((size / share for size, share in parts if share), default=0)
    return [round(total * share) if size else 0 for size, share in parts]
