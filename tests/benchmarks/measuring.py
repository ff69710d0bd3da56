"""Timing whole commands, with all their child processes."""

import json
import os
import shutil
import subprocess
import sys
import time
from statistics import median
from typing import NamedTuple

# A process inherits its parent's peak memory, so the parent has to be a small one.
_LAUNCHER = """
import contextlib, ctypes, json, os, resource, subprocess, sys
ctypes.CDLL(None).prctl(36, 1)  # Adopt orphans, so that their time counts too.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(sys.argv[1]):])
subprocess.run(sys.argv[2:], check=True, stdout=sys.stderr)
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, usage.ru_utime]))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """The peak of the largest process."""
    user: float

    def __str__(self):
        return f"{self.wall:7.1f} s wall {self.cpu:7.1f} s CPU {self.megabytes:6.0f} MB"

    def without(self, start_up):
        return Cost(
            self.wall - start_up.wall, self.cpu - start_up.cpu, self.megabytes, self.user - start_up.user
        )


def measure(command, cores=2, remove=()):
    for folder in remove:
        shutil.rmtree(folder, ignore_errors=True)
    os.sync()  # So that no command pays for the writes of the one before.
    start = time.perf_counter()
    launch = [sys.executable, "-S", "-c", _LAUNCHER, str(cores), *map(str, command)]
    done = subprocess.run(launch, capture_output=True, text=True)
    wall = time.perf_counter() - start
    assert done.returncode == 0, done.stderr
    return Cost(wall, *json.loads(done.stdout))


def in_turn(runs, contenders):
    """The median cost of each. They take turns, so that a slow spell of the machine hits all alike."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(runs)]
    costs = {name: Cost(*map(median, zip(*(r[name] for r in rounds), strict=True))) for name in contenders}
    for name, cost in costs.items():
        show(name, cost)
    return costs


def peer(name, *arguments):
    return [sys.executable, "-m", f"tests.benchmarks.peers.{name}", *arguments]


def heading(text):
    print(f"\n{text}", flush=True)


def show(name, value):
    print(f"  {name:52}{value}", flush=True)


def goal(name, value, *, at_least=None, at_most=None, unit="x"):
    met = value >= at_least if at_least else value <= at_most
    wanted = f"at least {at_least}" if at_least else f"at most {at_most}"
    show(name, f"{value:7.2f}{unit}   goal: {wanted}{unit}{'' if met else '   MISSED'}")
