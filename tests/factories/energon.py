"""Energon datasets as another tool would write them: with tarfile, and none of vlmprep's code."""

import io
import json
import pickle
import struct
import tarfile
from pathlib import Path

import yaml

FIELD_MAP = {"imgs": "jpgs", "videos": "videos", "conversation": "json"}


def chat(*contents):
    """Turns that alternate between user and assistant."""
    return [
        {"role": "assistant" if index % 2 else "user", "content": content}
        for index, content in enumerate(contents)
    ]


def members(messages, images=(), videos=(), timestamps=None):
    """The members of one sample. `timestamps` has a list of seconds for each video."""
    sample = {
        "jpgs": pickle.dumps(list(images)),
        "videos": pickle.dumps([list(frames) for frames in videos]),
        "json": json.dumps(messages).encode(),
    }
    if timestamps is not None:
        sample["meta.json"] = json.dumps({"videos": [{"timestamps": t} for t in timestamps]}).encode()
    return sample


def write_tar(path, samples):
    """Write `(key, members)` pairs as a shard with its index."""
    offsets = []
    with tarfile.open(path, "w") as tar:
        for key, sample in samples:
            offsets.append(tar.offset)
            for extension, data in sample.items():
                info = tarfile.TarInfo(f"{key}.{extension}")
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
        offsets.append(tar.offset)
    Path(f"{path}.idx").write_bytes(struct.pack(f"<{len(offsets)}Q", *offsets))


def write_dataset(folder, train, val=None, field_map=FIELD_MAP):
    """Write one shard for each split, from `{key: members}`, and return the folder."""
    folder = Path(folder)
    meta = folder / ".nv-meta"
    meta.mkdir(parents=True)
    splits = {name: samples for name, samples in {"train": train, "val": val}.items() if samples}
    for name, samples in splits.items():
        write_tar(folder / f"{name}.tar", samples.items())
    info = {"shard_counts": {f"{name}.tar": len(samples) for name, samples in splits.items()}}
    parts = {name: [f"{name}.tar"] if name in splits else [] for name in ("train", "val", "test")}
    factory = {
        "__module__": "megatron.bridge.data.energon.task_encoder_utils",
        "__class__": "ChatMLWebdataset",
    }
    (meta / "dataset.yaml").write_text(yaml.safe_dump(factory | {"field_map": dict(field_map)}))
    (meta / "split.yaml").write_text(yaml.safe_dump({"split_parts": parts, "exclude": []}))
    (meta / ".info.yaml").write_text(yaml.safe_dump(info))
    (meta / ".info.json").write_text(json.dumps(info))
    return folder
