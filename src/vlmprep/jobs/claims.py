"""Making sure that only the job whose plan is in the folder changes it. There are no locks.

A run first makes its claim, and then looks at the other claims and at the plan. Of two runs of different
jobs, the later to look therefore sees the other's claim, and either takes it away or gives up its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from vlmprep.core.errors import UsageError
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.jobs.plan import Plan, read_plan, save_plan

Result = TypeVar("Result")


def _job(identity: str, clears: bool) -> str:
    return f"{identity}-clearing" if clears else identity


def with_claim(out: OutputFolder, plan: Plan, work: Callable[[OutputFolder, Plan], Result]) -> Result:
    """Do `work`, once the folder is clear of the job that `plan` replaces."""
    while True:
        with out.claimed(job := _job(plan.identity, plan.clears)) as own:
            others, stored = own.other_claims(), read_plan(out)
            if stored["identity"] != plan.identity:
                raise UsageError(
                    f"Another job has taken the place of this one in {out.root}, so this one has stopped. "
                    "Give each job its own --output-dir."
                )
            if stored["clears"] != plan.clears:
                plan = replace(plan, clears=not plan.clears)
                continue
            try:
                for claim in (claim for claim, theirs in others.items() if theirs != job):
                    own.remove(claim)
                if not plan.clears:
                    return work(own, plan)
                own.remove_own_files(spool_to_keep=plan.spool)
                save_plan(own, plan := replace(plan, clears=False))
            except Exception:
                # Taken by another job, or by a twin that has finished and tidied up. The plan tells which.
                if not own.has_lost_claim:
                    raise
