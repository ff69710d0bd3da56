"""Going on with a planned job, here or under Slurm."""

from typing import Any

from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.jobs.claims import with_claim
from vlmprep.jobs.plan import Plan
from vlmprep.jobs.run import run_job
from vlmprep.jobs.submit import submit_job
from vlmprep.options.groups import RunOptions


def go_on(out: OutputFolder, plan: Plan, run: RunOptions) -> dict[str, Any]:
    def work(out: OutputFolder, plan: Plan) -> dict[str, Any]:
        if run.download_only:
            plan.provide(out)
            return plan.summary(out, [], "planned")
        return (submit_job if run.slurm else run_job)(out, plan, run)

    return with_claim(out, plan, work)
