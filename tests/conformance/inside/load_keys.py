"""Print the keys that Energon delivers from a dataset's own metadata."""

import json
import sys

from megatron.energon import WorkerConfig, get_loader, get_val_dataset
from transformers import AutoProcessor

from vlmprep.training import CRUDE_CONFIG, QwenVLTaskEncoder

dataset = get_val_dataset(
    sys.argv[1],
    split_part="train",
    dataset_config=CRUDE_CONFIG,
    batch_size=1,
    task_encoder=QwenVLTaskEncoder(AutoProcessor.from_pretrained(f"{sys.argv[1]}/vlmprep/processor")),
    worker_config=WorkerConfig.default_worker_config(0),
)
print(json.dumps([batch["__keys__"][0].rpartition("/")[2] for batch in get_loader(dataset)]))
