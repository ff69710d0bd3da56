"""What a sample costs a loader worker, in Bridge's encoder and in ours."""

import json
import shutil
from statistics import median

from tests.benchmarks import inputs
from tests.benchmarks.images import BRIDGE
from tests.benchmarks.measuring import heading, show
from tests.factories.sources import row, write_jsonl
from tests.support import cli


def run(options):
    work = options.folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    clips = (options.clips or inputs.clips(options, (640, 360), 20, 24, 900)).absolute()
    names = sorted(str(path.relative_to(clips)) for path in clips.rglob("*.mp4"))[:8]
    table = write_jsonl(work / "rows.jsonl", [row(name, "<video>", video=name) for name in names])
    common = ["--model", inputs.processor(options), "--seq-length", 32768, "--encoder", "bridge-hf"]
    cli("decode-frames", table, "--media-root", clips, "--output-dir", work / "clips", *common)
    cli(
        "prepare-mantis",
        "--source-dir",
        inputs.mantis(options),
        "--output-dir",
        work / "rows",
        "--limit",
        32,
        *common,
    )

    def cost(dataset, encoder):
        flags = ["--encoder", encoder, "--encoder-python", BRIDGE, "--real-samples", "all", "--json"]
        return json.loads(cli("validate", work / dataset, *flags).stdout)["checked"]["encoder_cost"]

    for dataset in ("rows", "clips"):
        heading(f"A loader worker, for one of the {dataset}")
        rounds = [
            {name: cost(dataset, name) for name in ("bridge-hf", "vlmprep")} for _ in range(options.runs)
        ]
        for name, last in rounds[-1].items():
            seconds = median(each[name]["cpu_seconds"] for each in rounds)
            memory = f"{last['batch_bytes'] / 1e6:6.1f} MB a batch {last['peak_bytes'] / 1e6:6.0f} MB at most"
            show(name, f"{1000 * seconds:7.0f} ms CPU {memory}")
    shutil.rmtree(work)
