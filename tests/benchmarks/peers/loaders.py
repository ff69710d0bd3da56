"""The CPU seconds for each sample of a dataset: loaders.py DATASET ours|plain"""

import io
import json
import pickle
import re
import sys
import tarfile
import time
from itertools import groupby
from pathlib import Path

import torch
from megatron.energon import WorkerConfig, get_loader, get_val_dataset
from PIL import Image
from transformers import AutoProcessor

from vlmprep import Budget
from vlmprep.training import CRUDE_CONFIG, QwenVLTaskEncoder

BUDGET = Budget(seq_length=32768)


def ours(dataset, processor):
    encoder, workers = QwenVLTaskEncoder(processor, BUDGET), WorkerConfig.default_worker_config(0)
    options = {"split_part": "train", "batch_size": 1, "dataset_config": CRUDE_CONFIG}
    loader = get_loader(get_val_dataset(dataset, task_encoder=encoder, worker_config=workers, **options))
    return (batch["input_ids"] for batch in loader)


def plain(dataset, processor):
    """tarfile, Pillow and the processor. It makes no labels, and checks nothing."""
    bounds = {"shortest_edge": BUDGET.min_pixels, "longest_edge": BUDGET.max_pixels}
    for shard in sorted(dataset.glob("train-*.tar")):
        with tarfile.open(shard) as tar:
            for _, own in groupby(tar, lambda member: member.name.partition(".")[0]):
                members = {each.name.partition(".")[2]: tar.extractfile(each).read() for each in own}
                images = [
                    Image.open(io.BytesIO(each)).convert("RGB") for each in pickle.loads(members["jpgs"])
                ]
                turns = [turn | {"content": _parts(turn["content"])} for turn in json.loads(members["json"])]
                text = processor.apply_chat_template(turns, tokenize=False)
                yield processor(text=[text], images=images, size=bounds, return_tensors="pt")["input_ids"]


def _parts(content):
    pieces = filter(None, re.split("(<image>)", content))
    return [{"type": "image"} if each == "<image>" else {"type": "text", "text": each} for each in pieces]


if __name__ == "__main__":
    torch.set_num_threads(1)
    dataset = Path(sys.argv[1])
    processor = AutoProcessor.from_pretrained(dataset / "vlmprep/processor")
    samples = {"ours": ours, "plain": plain}[sys.argv[2]](dataset, processor)
    next(samples)
    start = time.process_time()
    lengths = [ids.shape[1] for ids in samples]
    print(json.dumps([(time.process_time() - start) / len(lengths), sum(lengths)]))
