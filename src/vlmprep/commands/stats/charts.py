"""The geometry of the page's charts, in the units of their SVG."""

import math
from typing import Any

import numpy as np

from vlmprep.commands.stats.what_if import Curve
from vlmprep.core.arrays import Ints

WIDTH, HEIGHT = 420, 150
_BARS = 40


def _ticks(most: float) -> list[int]:
    """Round numbers from 0 to `most` or just above."""
    rough = max(most / 4, 1)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [step * index for index in range(math.ceil(max(most, 1) / step) + 1)]


def _axis(ticks: list[int], length: int, end: float | None = None) -> list[tuple[float, str]]:
    return [(round(tick / (end or ticks[-1]) * length, 1), f"{tick:,}") for tick in ticks]


def histogram(title: str, values: Ints, limit: int | None, limit_name: str) -> dict[str, Any]:
    # A limit far beyond the data would squeeze them into one bar, so it is then only named.
    most = int(values.max(initial=1))
    marked = limit is not None and limit <= 3 * most
    ticks = _ticks(max(most, limit or 0) if marked else most)
    width = max(math.ceil(ticks[-1] / _BARS), 1)
    # Bars end at whole multiples of their width, so a value equal to the limit lies left of it.
    counts = np.bincount(np.maximum(values - 1, 0) // width + (values > 0))
    heights, end = _ticks(int(counts.max(initial=1))), ticks[-1] + width
    scale = WIDTH / end
    return {
        "title": title,
        "bars": [
            {
                "x": round(index * width * scale, 1),
                "width": round(max(width * scale - 1, 1), 1),
                "height": round(max(count / heights[-1] * HEIGHT, 1.5), 1),
                "over": limit is not None and (index - 1) * width >= limit,
                "label": f"{count:,} samples up to {index * width:,}",
            }
            for index, count in enumerate(counts.tolist())
            if count
        ],
        "x_ticks": [
            (round((tick + width / 2 if width == 1 else tick + width) * scale, 1), f"{tick:,}")
            for tick in ticks
        ],
        "y_ticks": _axis(heights, HEIGHT),
        "limit_x": round(((limit or 0) + width) * scale, 1) if marked else None,
        "limit": f"{limit_name} {limit:,}" if limit else "",
    }


def kept_against_length(curves: list[Curve], samples: int) -> dict[str, Any]:
    limit = curves[0].budget.seq_length
    longest = max(int(curve.lengths.max(initial=1)) for curve in curves)
    ticks = _ticks(max(min(longest, 8 * (limit or longest)), limit or 0))
    lengths = np.linspace(0, ticks[-1], 141).astype(int).tolist()
    return {
        "title": "Samples kept whole against sequence length",
        "lines": [
            {
                "points": " ".join(
                    f"{n / ticks[-1] * WIDTH:.1f},{HEIGHT * (1 - curve.kept(n) / samples):.1f}"
                    for n in lengths
                ),
                "label": f"{curve.limit:,}" if curve.limit else "none",
            }
            for curve in curves
        ],
        "x_ticks": _axis(ticks, WIDTH),
        "y_ticks": [(HEIGHT * share / 100, f"{share}%") for share in (0, 25, 50, 75, 100)],
        "limit_x": round(limit / ticks[-1] * WIDTH, 1) if limit else None,
        "limit": f"seq_length {limit:,}" if limit else "",
    }
