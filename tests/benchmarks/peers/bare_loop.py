"""The least that a converter of Mantis can do: zipfile, pickle and tarfile, with no check, count or index."""

import io
import json
import pickle
import sys
import tarfile
import zipfile
from pathlib import Path

import pyarrow.parquet as pq


def main(source, out):
    out.mkdir()
    for table in sorted(source.glob("*/train-*.parquet")):
        shard = out / f"{table.parent.name}-{table.stem}.tar"
        with zipfile.ZipFile(table.parent / "train_images.zip") as images, tarfile.open(shard, "w") as tar:
            for number, row in enumerate(pq.ParquetFile(table).read().to_pylist()):
                jpgs = pickle.dumps([images.read(image["path"]) for image in row["images"]])
                for extension, data in (("jpgs", jpgs), ("json", json.dumps(row["conversation"]).encode())):
                    member = tarfile.TarInfo(f"{number}.{extension}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
