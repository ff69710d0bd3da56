"""Starting a job, or going on with it."""

from typing import Any

from vlmprep.commands.writing.planning import plan_job, provide_processor
from vlmprep.commands.writing.summary import summarize
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.jobs.claims import with_claim
from vlmprep.jobs.plan import Plan
from vlmprep.jobs.run import run_job
from vlmprep.jobs.submit import submit_job
from vlmprep.options.groups import PlannedSettings, RunOptions


def start_job(
    out: OutputFolder, kind: type[Plan], settings: PlannedSettings, run: RunOptions
) -> dict[str, Any]:
    return go_on(out, plan_job(out, kind, settings, run), run)


def go_on(out: OutputFolder, plan: Plan, run: RunOptions) -> dict[str, Any]:
    def work(out: OutputFolder, plan: Plan) -> dict[str, Any]:
        if run.download_only:
            provide_processor(out, plan)
            return summarize(out, plan, [], "planned")
        return (submit_job if run.slurm else run_job)(out, plan, run)

    return with_claim(out, plan, work)
