"""The steps of Megatron-Bridge's Mantis script: unzip, pandas rows, ShardWriter, prepare_dataset."""

import hashlib
import json
import pickle
import sys
import zipfile
from pathlib import Path

import pandas as pd
import webdataset
from megatron.energon.epathlib import EPath
from megatron.energon.flavors import BaseWebdatasetFactory


def samples(source, unpacked):
    for table in sorted(source.glob("*/train-*.parquet")):
        images = unpacked / table.parent.name
        if not images.exists():
            with zipfile.ZipFile(table.parent / "train_images.zip") as archive:
                archive.extractall(images)
        for number, row in pd.read_parquet(table).iterrows():
            turns = [dict(turn) for turn in row["conversation"]]
            if sum(turn["content"].count("<image>") for turn in turns) == len(row["images"]):
                yield {
                    "__key__": f"{table.parent.name}__{table.stem}__{number:06}",
                    "jpgs": pickle.dumps([(images / image["path"]).read_bytes() for image in row["images"]]),
                    "json": json.dumps(turns).encode(),
                }


def main(source, out):
    out.mkdir()
    writers = {
        split: webdataset.ShardWriter(f"{out}/{split}-%06d.tar", maxcount=1000, verbose=0)
        for split in ("train", "val")
    }
    for sample in samples(source, out / "unpacked"):
        lot = int.from_bytes(hashlib.sha256(sample["__key__"].encode()).digest()[:8]) / 2**64
        writers["val" if lot < 0.01 else "train"].write(sample)
    for writer in writers.values():
        writer.close()
    BaseWebdatasetFactory.prepare_dataset(
        EPath(out),
        sorted(path.name for path in out.glob("*.tar")),
        split_parts_patterns=[(split, f"{split}-.*") for split in writers],
        workers=2,
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
