"""What a converter reports at its end."""

from typing import Any, Literal

from vlmprep.jobs.plan import Plan
from vlmprep.jobs.publish import totals
from vlmprep.jobs.receipts import Receipt
from vlmprep.shards.folder import OutputFolder
from vlmprep.stats.overrides import bridge_overrides
from vlmprep.stats.tables import read_own_table
from vlmprep.stats.verdicts import count_verdicts
from vlmprep.tokens.facts import Samples
from vlmprep.tokens.target import Target

State = Literal["published", "unindexed", "refused", "task_done", "planned", "submitted"]


def summarize(out: OutputFolder, plan: Plan, receipts: list[Receipt], state: State) -> dict[str, Any]:
    summary: dict[str, Any] = totals(receipts) | {
        "state": state,
        "published": state == "published",
        "output_dir": str(out.root),
        "chunks": len(plan.share(0, 1)),
        "commit": plan.commit,
    }
    if state not in ("published", "unindexed"):
        return summary
    target, budget = Target(plan.target(out)), plan.request.budget
    samples = Samples(read_own_table(out))
    has_video = bool(samples.videos.count.any())
    summary |= {
        "target": target.to_json(),
        "estimated": target.estimated,
        "has_video": has_video,
        "resampling_switched_off": has_video
        and plan.processor is not None
        and len(set(plan.processor.values())) > 1,
        "overrides": bridge_overrides(out.root, target, budget, has_val=summary["written"]["val"] > 0),
    }
    if not plan.request.settings.skip_token_counts:
        summary |= count_verdicts(
            target.rules.judge(target.rules.costs(samples, budget), budget), target.rules
        )
    return summary
