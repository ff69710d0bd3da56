"""Run a vlmprep command with one worker, and write the seconds that more workers would share to a file."""

import sys
import time
from pathlib import Path

from vlmprep.cli.app import main
from vlmprep.core import processes

real, shared = processes._run_here, 0.0


def timed(function, items, on_progress):
    global shared
    outcomes = real(function, items, on_progress)
    while True:
        start, outcome = time.perf_counter(), next(outcomes, None)
        shared += time.perf_counter() - start
        if outcome is None:
            return
        yield outcome


if __name__ == "__main__":
    processes._run_here, result = timed, Path(sys.argv.pop(1))
    sys.argv += ["--num-workers", "1"]
    try:
        main()
    finally:
        result.write_text(str(shared))
