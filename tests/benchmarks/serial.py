"""The share of each job that one process does alone, and what that allows on 64 cores."""

import shutil

import pyarrow.parquet as pq

from tests.benchmarks import inputs
from tests.benchmarks.measuring import heading, measure, peer, show
from tests.factories.sources import row, write_jsonl

CORES = 64


def run(options):
    work, model = options.folder / "work", ["--model", inputs.processor(options)]
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    light = inputs.light_mantis(options, 200_000)
    rows = pq.read_table(next(light.rglob("*.parquet"))).to_pylist()
    clips = (options.clips or inputs.clips(options, (640, 360), 20, 24, 900)).absolute()
    videos = [
        row(n, "<video>", video=str(path.relative_to(clips))) for n, path in enumerate(clips.rglob("*.mp4"))
    ]
    rows, videos = write_jsonl(work / "rows.jsonl", rows), write_jsonl(work / "videos.jsonl", videos)
    jobs = {
        "prepare-mantis, 20,000 rows": ["prepare-mantis", "--source-dir", inputs.mantis(options), *model],
        "curate, the same": ["curate", work / "0"],
        "prepare-mantis, 200,000 light rows": ["prepare-mantis", "--source-dir", light, *model],
        "prepare, the same as JSON lines": ["prepare", rows, "--media-root", light / "subset0", *model],
        "curate --dedupe near, the same": ["curate", work / "2", "--dedupe", "near"],
        "decode-frames": ["decode-frames", videos, "--media-root", clips, *model],
    }
    heading(f"On one core: the whole, its serial part, and the most that {CORES} cores could gain")
    for number, (name, arguments) in enumerate(jobs.items()):
        whole = measure(
            peer("serial", work / "shared", *arguments, "--output-dir", work / str(number)), 1
        ).wall
        serial = whole - float((work / "shared").read_text())
        gain = whole / (serial + (whole - serial) / CORES)
        show(name, f"{whole:7.1f} s {serial:6.1f} s {serial / whole:6.1%} {gain:6.1f}x")
    shutil.rmtree(work)
