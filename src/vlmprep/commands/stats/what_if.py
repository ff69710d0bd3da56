"""What other budgets would keep, what they would cost, and which is the cheapest."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from vlmprep.core.arrays import Ints
from vlmprep.core.problems import Verdict
from vlmprep.dataset.delivery import ENDLESS, packs_per_epoch, shuffled
from vlmprep.models.counts.costs import Costs
from vlmprep.models.counts.facts import Samples
from vlmprep.models.counts.packing import Batching
from vlmprep.models.trainers.rules import Rules
from vlmprep.options.budget import Budget

_SEQ_LENGTHS = (2048, 4096, 8192, 16384, 32768)
_MAX_PIXELS = (200704, 401408, 602112, 1003520, 2007040)
_MAX_FRAMES = (8, 16, 32, 64)
_MICRO_BATCH_SIZES = (1, 2, 4, 8, 16)
_BUFFER_SIZES = (16, 64, 256, 1024)
_LENGTH_STEP = 128


@dataclass(frozen=True)
class Curve:
    """The samples that fit one budget as they are stored, as a function of its sequence length."""

    budget: Budget
    lengths: Ints
    """Ascending."""
    varies: str = "max_pixels"
    """The limit in which it differs from the other curves."""

    @classmethod
    def of(
        cls, samples: Samples, rules: Rules, budget: Budget, varies: str, costs: Costs | None = None
    ) -> "Curve":
        costs = costs or rules.costs(samples, budget)
        whole = rules.judge(costs, replace(budget, seq_length=ENDLESS)).verdict <= Verdict.ALTERED
        return cls(budget, np.sort(costs.length[whole].astype(np.int32)), varies)

    @property
    def limit(self) -> int | None:
        return cast(int | None, getattr(self.budget, self.varies))

    def kept(self, seq_length: int) -> int:
        return int(self.lengths.searchsorted(np.int32(min(seq_length, 2**31 - 1)), "right"))

    def row(self, seq_length: int, samples: int) -> dict[str, Any]:
        kept = self.kept(seq_length)
        return {
            "seq_length": seq_length,
            "max_pixels": self.budget.max_pixels,
            "max_num_frames": self.budget.max_num_frames,
            "kept": kept,
            "kept_share": kept / samples,
            "tokens_per_epoch": int(self.lengths[:kept].sum(dtype=np.int64)),
        }

    def length_to_keep(self, wanted: int) -> int:
        longest = int(self.lengths[min(wanted, len(self.lengths)) - 1])
        return -(-longest // _LENGTH_STEP) * _LENGTH_STEP


def curves(samples: Samples, rules: Rules, budget: Budget, costs: Costs | None = None) -> list[Curve]:
    """One for each limit worth trying, the budget's own first. For video, the limit is on frames."""
    costs = costs or rules.costs(samples, budget)
    prices = rules.price_videos(samples.videos, budget).tokens
    if 2 * samples.videos.total(prices).sum() > costs.visual.sum():
        most = min(int(samples.videos["frames"].max()), budget.max_num_frames or ENDLESS)
        fewer = [replace(budget, max_num_frames=frames) for frames in _MAX_FRAMES if frames < most]
        thinned = (
            Curve.of(samples, rules, each, "max_num_frames", _thinned(samples, rules, each)) for each in fewer
        )
        return [Curve.of(samples, rules, budget, "max_num_frames", costs), *thinned]
    obeys = "max_pixels" in rules.limits and samples.images.count.any()
    others = [p for p in _MAX_PIXELS if obeys and p != budget.max_pixels and p >= (budget.min_pixels or 0)]
    return [
        Curve.of(samples, rules, budget, "max_pixels", costs),
        *(Curve.of(samples, rules, replace(budget, max_pixels=p), "max_pixels") for p in others),
    ]


def _thinned(samples: Samples, rules: Rules, budget: Budget) -> Costs:
    """As if the clips were stored with no more frames than the budget takes."""
    fewer = samples.videos.with_at_most(budget.max_num_frames or ENDLESS)
    return rules.costs(replace(samples, videos=fewer), budget)


def table(found: list[Curve], samples: int) -> list[dict[str, Any]]:
    lengths = sorted({*_SEQ_LENGTHS, found[0].budget.seq_length or _SEQ_LENGTHS[0]})
    by_limit = sorted(found, key=lambda curve: curve.limit or math.inf)
    return [curve.row(length, samples) for curve in by_limit for length in lengths]


def cheapest(
    samples: Samples, rules: Rules, found: list[Curve], share: float
) -> list[tuple[Budget, dict[str, Any]]]:
    """The budget with the shortest sequences that keeps `share`, then the same at today's pixel limit.

    The limits on counts are raised only if the share can't be had within them. If it can't be had at all,
    these keep what can be.
    """
    wanted, own = max(math.ceil(share * len(samples) - 1e-9), 1), found[0].budget
    if len(found[0].lengths) < wanted and (roomy := _with_room_for_all(samples, rules, own)) != own:
        lifted = curves(samples, rules, roomy)
        found = lifted if len(lifted[0].lengths) > len(found[0].lengths) else found
    if found[0].varies == "max_num_frames":
        found = found[:1]  # Fewer frames need new shards, so they are no setting to recommend.
    wanted = min(wanted, max(len(curve.lengths) for curve in found))
    able = [curve for curve in found if len(curve.lengths) >= wanted > 0]
    if not able:
        return []

    def cost(curve: Curve) -> tuple[int, bool, float]:
        return curve.length_to_keep(wanted), curve is not found[0], -(curve.budget.max_pixels or math.inf)

    best = min(able, key=cost)
    chosen = [best, *(curve for curve in able[:1] if curve is found[0] and curve is not best)]
    lengths = [curve.length_to_keep(wanted) for curve in chosen]
    return [
        (replace(c.budget, seq_length=n), c.row(n, len(samples)))
        for c, n in zip(chosen, lengths, strict=True)
    ]


def _with_room_for_all(samples: Samples, rules: Rules, budget: Budget) -> Budget:
    def raised(name: str, needed: Ints) -> dict[str, int]:
        limit, most = getattr(budget, name), int(needed.max(initial=0))
        return {name: most} if limit and most > limit and name in rules.limits else {}

    budget = replace(
        budget,
        **raised("max_num_images", samples.images.count),
        **raised("max_num_frames", samples.videos["frames"]),
    )
    return replace(budget, **raised("max_visual_tokens", rules.costs(samples, budget).checked_visual))


def padding(lengths: Ints, rules: Rules, budget: Budget) -> list[dict[str, Any]]:
    drawn, pads_to = shuffled(lengths), rules.pads_to_multiple_of or (None if budget.seq_length else 1)
    return [
        {"micro_batch_size": size, "padding_share": 1 - int(drawn.sum()) / batching.cost(drawn)[1]}
        for size in (_MICRO_BATCH_SIZES if len(lengths) else ())
        for batching in [Batching(budget.seq_length or ENDLESS, pads_to, size)]
    ]


def packing(lengths: Ints, rules: Rules, budget: Budget) -> list[dict[str, Any]]:
    """`lengths` are those of the samples that packing would deliver."""
    if not (len(lengths) and budget.seq_length):
        return []
    sizes = sorted({*_BUFFER_SIZES, budget.packing_buffer_size or _BUFFER_SIZES[0]})
    results = (
        packs_per_epoch(lengths, Batching(budget.seq_length, 1, 1, size, rules.packer)) for size in sizes
    )
    return [
        {"buffer_size": size, "samples": len(lengths), "packs_per_epoch": packs, "fill": fill}
        for size, (packs, fill) in zip(sizes, results, strict=True)
    ]
