"""A conversion from a bucket to a bucket, against the same on a disk."""

import os
import shutil
import time
from contextlib import closing
from unittest import mock

import psutil

from tests.benchmarks import inputs
from tests.benchmarks.measuring import goal, heading, in_turn, measure, show
from tests.support import command, shard_bytes
from tests.system.store import Store

_DELAY = 0.02


def run(options):
    source, work = inputs.mantis(options), options.folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    with closing(Store(work)) as store, mock.patch.dict(os.environ, store.env | {"TMPDIR": str(work)}):
        store.put(source, "source")

        def convert(source, out, remove):
            flags = ["--output-dir", out, "--model", inputs.processor(options)]
            return measure(command("prepare-mantis", "--source-dir", source, *flags), 2, remove)

        def remote():
            for key in store.keys("out"):
                store.s3.delete_object(Bucket="data", Key=f"out/{key}")
            store.relay.reset()
            store.relay.delay = _DELAY
            return convert("s3://data/source", "s3://data/out", work.glob("vlmprep-*"))

        heading("prepare-mantis in MinIO, which shares the 2 cores")
        contenders = {
            "on a disk": lambda: convert(source, work / "local", [work / "local"]),
            f"in a bucket, {_DELAY * 1000:.0f} ms away": remote,
        }

        def serving():
            return sum(psutil.Process(store.process.pid).cpu_times()[:2]) + time.process_time()

        before = serving()
        local, in_bucket = in_turn(options.runs, contenders).values()
        show("MinIO and the relay before it", f"{(serving() - before) / options.runs:22.1f} s CPU")
        assert shard_bytes(store.get("out", work / "fetched")) == shard_bytes(work / "local")
    rows = sum(path.stat().st_size // 8 - 1 for path in (work / "local").glob("*.idx"))
    size = sum(path.stat().st_size for path in source.rglob("*") if path.is_file())
    show("requests for each thousand rows", f"{1000 * len(store.relay.requests) / rows:7.1f}")
    goal("fetched, against the source's size", store.relay.fetched.total() / size, at_most=1.2)
    goal("slower than on a disk", in_bucket.wall / local.wall, at_most=1.8)
    shutil.rmtree(work)
