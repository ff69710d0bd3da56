"""The commands that act on a job of any kind."""

from functools import partial
from typing import Any

from vlmprep.commands.convert.plan import ConversionPlan
from vlmprep.commands.curate.plan import CurationPlan
from vlmprep.commands.writing.planning import refuse_changed_inputs
from vlmprep.core.errors import UsageError
from vlmprep.dataset.format.bucket_folder import output_folder
from vlmprep.dataset.format.folder import OutputFolder
from vlmprep.jobs.claims import with_claim
from vlmprep.jobs.plan import Plan, load_plan
from vlmprep.jobs.run import finalize_job, with_task_id
from vlmprep.jobs.start import go_on
from vlmprep.jobs.status import job_status
from vlmprep.jobs.submit import show_script
from vlmprep.options.commands import Finalize, Resume, Status
from vlmprep.options.groups import RunOptions
from vlmprep.storage.paths import path_of


def _open(options: Status) -> tuple[OutputFolder, Plan, RunOptions]:
    out = output_folder(path_of(options.output_dir).absolute())
    plan: Plan = load_plan(out, ConversionPlan, CurationPlan)
    given = {name: value for name, value in options.given.items() if value is not None}
    return out, plan, RunOptions.among(plan.run | given)


def status(options: Status) -> dict[str, Any]:
    return job_status(*_open(options)[:2])


def resume(options: Resume) -> dict[str, Any]:
    out, plan, run = _open(options)
    run = with_task_id(run)
    if run.slurm and run.dry_run:
        return show_script(out, run)
    if run.dry_run or run.overwrite:
        raise UsageError(
            "resume takes --dry-run only with --slurm, and never --overwrite. Run the converter for those."
        )
    refuse_changed_inputs(out, plan)
    return go_on(out, plan, run)


def finalize(options: Finalize) -> dict[str, Any]:
    out, plan, run = _open(options)
    return with_claim(out, plan, partial(finalize_job, run=run))
