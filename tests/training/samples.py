"""Small samples and datasets for the encoders. Importing this loads no torch."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import vlmprep.commands.validate
from tests.factories.energon import FIELD_MAP, chat, members, write_dataset
from tests.factories.images import jpeg
from vlmprep.options.budget import Budget

SMALL = Budget(seq_length=256, min_pixels=1024, max_pixels=16384)
TRIAL = Path(vlmprep.commands.validate.__file__).with_name("trial.py")


def small(**changes):
    return replace(SMALL, **changes)


def frames(count, width=64, height=64):
    return [jpeg(width, height, seed) for seed in range(count)]


def mixed_samples():
    return {
        "images": members(chat("Compare <image> with <image>.", "Red."), [jpeg(64, 64), jpeg(128, 64)]),
        "text": members(chat("What is this?", "A cat.", "And this?", "A dog.")),
        "video": members(chat("<video>Describe.", "A street."), [], [frames(4)], [[1, 2, 7, 8]]),
        "both": members(chat("<video> and <image>", "Two."), [jpeg(64, 128)], [frames(5)], [[0, 1, 2, 3, 4]]),
    }


def dataset(folder, samples, val=None, field_map=FIELD_MAP):
    write_dataset(folder, samples, val, field_map)
    (folder / ".nv-meta" / "crude.yaml").write_text(
        "__module__: megatron.energon\n__class__: CrudeWebdataset\n"
    )
    return folder


def encode(encoder, sample):
    return encoder.encode_sample(encoder.cook({"__key__": "key", "__restore_key__": (), **sample}))


def batch_of(encoder, *samples):
    return encoder.encode_batch(encoder.batch([encode(encoder, sample) for sample in samples]))


def supervised_text(processor, batch, row=0):
    labels = batch["labels"][row]
    return processor.tokenizer.decode(labels[labels != -100])


def trial_request(folder, processor, encoder, keys, budget=SMALL, microbatches=2):
    return {
        "dataset": str(folder),
        "processor": str(processor),
        "encoder": encoder,
        "budget": asdict(budget),
        "pipeline_microbatches": microbatches,
        "keys": list(keys),
    }


def run_trial_script(request, folder, python=sys.executable, options=(), env=None):
    (folder / "request.json").write_text(json.dumps(request))
    command = [python, "-P", *options, TRIAL, folder / "request.json", folder / "result.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return sort_lines(json.loads(line) for line in (folder / "result.jsonl").read_text().splitlines())


def sort_lines(lines):
    """A trial's header, its lines by key, and its faults. Costs are left out, since no two runs agree."""
    header, *rest = lines
    by_key = {line["key"]: {n: v for n, v in line.items() if n != "cost"} for line in rest if "key" in line}
    faults = [line for line in rest if "fault" in line]
    assert len(by_key) + len(faults) == len(rest), "a key has two lines"
    return header, by_key, faults
