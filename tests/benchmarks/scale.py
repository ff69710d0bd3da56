"""A million rows, and a tenth of that."""

import shutil
import sys

from tests.benchmarks import inputs
from tests.benchmarks.measuring import goal, heading, in_turn, measure, show
from tests.support import command

ROWS = 1_000_000
_READ_TABLE = "import sys, pyarrow.parquet as pq; pq.ParquetFile(sys.argv[1]).read()"


def _convert(options, rows, out):
    """The CPU seconds of the whole job, and a worker's memory."""
    source, model = inputs.light_mantis(options, rows), inputs.processor(options)
    heading(f"{rows:,} light rows, as two tasks of 2 workers")
    planning = command("prepare-mantis", "--source-dir", source, "--output-dir", out, "--model", model)
    plan = measure([*planning, "--download-only"], remove=[out])
    first, last = (measure(command("resume", out, "--num-tasks", 2, "--task-id", task)) for task in (0, 1))
    (out / "vlmprep" / "manifest.json").unlink()
    publish = measure(command("finalize", out), remove=[out / ".nv-meta"])
    steps = {"planning": plan, "the first task": first, "the last, which publishes": last}
    for name, cost in (steps | {"publishing alone": publish}).items():
        show(name, cost)
    total = plan.cpu + first.cpu + last.cpu
    goal("planning and publishing", 100 * (plan.cpu + publish.cpu) / total, at_most=10, unit="%")
    goal("a worker's memory", first.megabytes, at_most=500, unit=" MB")
    return total


def run(options):
    out = options.folder / "work"
    small, large = (_convert(options, rows, out) for rows in (ROWS // 10, ROWS))
    goal("ten times the rows, times the work", large / small, at_most=11)

    heading(f"stats with a new budget, and validate, on {ROWS:,} samples")
    table, stats = in_turn(
        options.runs,
        {
            "reading the per-sample table": lambda: measure(
                [sys.executable, "-c", _READ_TABLE, out / "vlmprep" / "samples.parquet"]
            ),
            "stats": lambda: measure(command("stats", out, "--seq-length", 3000, "--max-pixels", 500_000)),
        },
    ).values()
    show("validate", validate := measure(command("validate", out, "--real-samples", "none")))
    goal("stats, slower than reading the table", stats.wall / table.wall, at_most=10)
    goal("memory of stats", stats.megabytes, at_most=1000, unit=" MB")
    goal("memory of validate", validate.megabytes, at_most=1000, unit=" MB")
    shutil.rmtree(out)
