"""decode-frames against other decoders, at the same frames, size and quality."""

import json
import shutil
from bisect import bisect_left
from functools import partial

import av
import numpy as np

from tests.benchmarks import inputs
from tests.benchmarks.measuring import goal, heading, in_turn, measure, peer, show
from tests.factories.images import decode
from tests.factories.sources import row, write_jsonl
from tests.support import by_id, command

PEERS = ("pyav", "ffmpeg", "decord", "torchcodec")
FLOOR = "needed_packets"
_LEAST_DECIBELS = 27


class Job:
    """One folder of clips. The peers are asked for the frames and sizes that vlmprep chose."""

    def __init__(self, options, clips, name):
        self.clips, self.work = clips.absolute(), options.folder / "work" / name
        self.model, self.paths = inputs.processor(options), sorted(self.clips.rglob("*.mp4"))
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir(parents=True)
        names = [str(path.relative_to(self.clips)) for path in self.paths]
        write_jsonl(self.work / "rows.jsonl", [row(str(n), "<video>", video=v) for n, v in enumerate(names)])
        self.run("vlmprep", cores=2)
        samples = by_id(self.work / "vlmprep")
        self.samples = [samples[str(number)] for number in range(len(names))]
        self.asked = list(map(_frames_asked, self.paths, self.samples))
        (self.work / "asked.json").write_text(json.dumps(self.asked))

    def run(self, tool, cores=1):
        out = self.work / tool
        if tool != "vlmprep":
            return measure(peer("decoders", tool, self.work / "asked.json", out), cores, [out])
        flags = ("--media-root", self.clips, "--output-dir", out, "--model", self.model)
        return measure(command("decode-frames", self.work / "rows.jsonl", *flags), cores, [out])

    def decibels(self, tool):
        """How alike the tool's frames are to vlmprep's, as the lowest PSNR of a clip's middle frame."""
        errors = []
        for place, (sample, asked) in enumerate(zip(self.samples, self.asked, strict=True)):
            theirs = sorted((self.work / tool / str(place)).iterdir())
            assert len(theirs) == len(asked["numbers"])
            middle = len(theirs) // 2
            pair = (sample["videos"][0][middle], theirs[middle].read_bytes())
            errors.append(
                np.mean(np.subtract(*(np.asarray(decode(x).convert("L"), float) for x in pair)) ** 2)
            )
        return 10 * np.log10(255**2 / max(errors))


def _frames_asked(path, sample):
    with av.open(path) as file:
        times = sorted(float(p.pts * p.time_base) for p in file.demux(video=0) if p.size)
    stamps = sample["meta.json"]["videos"][0]["timestamps"]
    numbers = sorted({bisect_left(times, times[0] + stamp - 1e-4) for stamp in stamps})
    return {"path": str(path), "numbers": numbers, "size": decode(sample["videos"][0][0]).size}


def run(options):
    kinds = {"your clips": options.clips} if options.clips else _generated(options)
    heading("decode-frames: start-up, as the cost of one tiny clip. It is taken off the times below")
    tiny, tools = Job(options, inputs.clips(options, (64, 48), 1, 1, 50), "tiny"), ("vlmprep", *PEERS, FLOOR)
    in_turn(options.runs, {tool: partial(tiny.run, tool) for tool in tools})

    def without_start_up(job, tool):
        """Start-up is measured again beside each run. For torchcodec it can drift by more than the work."""
        tiny.run(tool)  # So that both find the libraries in the page cache.
        return job.run(tool).without(tiny.run(tool))

    for place, (kind, clips) in enumerate(kinds.items()):
        job = Job(options, clips, str(place))
        frames = sum(len(asked["numbers"]) for asked in job.asked)
        heading(f"decode-frames, on one core: {kind}; {len(job.paths)} clips, {frames:,} frames kept")
        costs = in_turn(options.runs, {tool: partial(without_start_up, job, tool) for tool in tools})
        likeness = min(map(job.decibels, PEERS))
        assert likeness > _LEAST_DECIBELS, likeness
        ours, fastest = costs["vlmprep"], min(PEERS, key=lambda tool: costs[tool].cpu)
        seconds = sum(sample["meta.json"]["videos"][0]["duration"] for sample in job.samples)
        stored = sum(len(frame) for sample in job.samples for frame in sample["videos"][0]) / len(job.paths)
        show("frames agree with every peer's to", f"{likeness:7.1f} dB")
        show("seconds of video a second; MB a sample", f"{seconds / ours.cpu:7.0f}; {stored / 1e6:.1f}")
        goal(
            f"faster than the fastest peer, {fastest}",
            costs[fastest].cpu / ours.cpu,
            at_least=1 if place else 1.7,
        )
        goal("slower than decoding the needed packets", ours.cpu / costs[FLOOR].cpu, at_most=1.2)
    if options.clips:
        whole = {f"{tool}, start-up included": partial(job.run, tool) for tool in ("vlmprep", "pyav")}
        ours, loop = in_turn(options.runs, whole).values()
        goal("faster than a PyAV loop, start-up included", loop.cpu / ours.cpu, at_least=1.7)
    else:
        _workers_and_memory(options)
    shutil.rmtree(options.folder / "work")


def _workers_and_memory(options):
    heading("decode-frames, with start-up: 128 clips of 360p")
    many = Job(options, inputs.clips(options, (640, 360), 20, 128, 900), "many")
    pair = {"1 worker": lambda: many.run("vlmprep", 1), "2 workers": lambda: many.run("vlmprep", 2)}
    one, two = in_turn(options.runs, pair).values()
    goal("2 workers against 1", one.wall / two.wall, at_least=1.8)
    heading("decode-frames at 4K")
    large = Job(options, inputs.clips(options, (3840, 2160), 4, 1, 20_000), "4k")
    goal("a worker and its decoder, at most", 2 * large.run("vlmprep").megabytes, at_most=1000, unit=" MB")


def _generated(options):
    return {
        "360p, 20 s": inputs.clips(options, (640, 360), 20, 24, 900),
        "1080p, 20 s": inputs.clips(options, (1920, 1080), 20, 3, 5000),
        "360p, ten minutes": inputs.clips(options, (640, 360), 600, 2, 900),
    }
