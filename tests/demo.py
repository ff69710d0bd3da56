"""Generate small datasets in a folder, and run every command on them. Needs no network."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.factories.examples import write_examples
from tests.factories.processors import make_processor

STEPS = {
    "Mantis rows, with the faults that real ones have": [
        "prepare-mantis --source-dir Mantis-Instruct --output-dir mantis --model processor",
        "stats mantis --html report.html --per-sample samples.csv",
    ],
    "Videos, as two tasks of a cluster would convert them": [
        "decode-frames videos/train.json --output-dir clips --model processor --num-tasks 2 --task-id 0",
        "status clips",
        "resume clips --num-tasks 2 --task-id 1 --skip-energon-prepare",
        "finalize clips",
        "show clips train__000000 --contact-sheet frames.jpg",
    ],
    "A multiple-choice set, whose layout is worked out": [
        "prepare quiz.jsonl --output-dir quiz --model processor --dry-run",
        "prepare quiz.jsonl --output-dir quiz --model processor",
    ],
    "On the side: mixing by weight without a copy, and a processor for another tool's shards": [
        "blend mantis clips quiz --output weighted.yaml --by tokens",
        "copy-processor processor --output-dir keeps-frames",
    ],
    "One shuffled dataset from all three, without duplicates or a benchmark's pictures": [
        "curate mantis clips quiz --output-dir mixture --dedupe near --against benchmark",
        "show mixture --random 5 --html samples.html",
    ],
    "Check it, and print the launch": [
        "validate mixture --real-samples 4 --world-size 1 --loader-workers 2",
        "recipes --model processor",
        "train-command mixture --epochs 3",
    ],
}


def main(folder):
    marker = folder / ".demo"
    if folder.exists() and not marker.exists():
        sys.exit(f"{folder} is not an earlier demo. Remove it, or give another folder.")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    marker.touch()
    write_examples(folder)
    make_processor(folder / "processor")
    for title, commands in STEPS.items():
        print(f"\n## {title}")
        for command in commands:
            print(f"\n$ vlmprep {command}", flush=True)
            subprocess.run(
                [sys.executable, "-m", "vlmprep", *shlex.split(command)],
                cwd=folder,
                env=os.environ | {"HF_HUB_OFFLINE": "1"},
                check=True,
            )
    print(f"\nEverything is in {folder}. Open {folder / 'report.html'} in a browser.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
