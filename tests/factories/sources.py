"""Source datasets on disk."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.factories.energon import chat
from tests.factories.images import jpeg

MANTIS_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "images": pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()})),
        "conversation": pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        "source": pa.string(),
    }
)


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_zip(path, files, compression=zipfile.ZIP_STORED):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def write_tar(path, files):
    with tarfile.open(path, "w:gz" if str(path).endswith("gz") else "w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def row(id, question="What is this?", answer="A cat.", **columns):
    return {"id": id, "messages": chat(question, answer), **columns}


def mantis_row(id, images, *contents):
    """Each image is a path, or bytes."""
    entries = [{"bytes" if isinstance(image, bytes) else "path": image} for image in images]
    turns = chat(*(contents or ("<image>" * len(images) + "What is this?", "A cat.")))
    return {"id": id, "images": entries, "conversation": turns, "source": "test"}


def write_mantis_table(folder, rows, split="train", **options):
    Path(folder).mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(rows, MANTIS_SCHEMA)
    pq.write_table(table, Path(folder) / f"{split}-00000-of-00001.parquet", **options)


def write_mantis(root, rows=12, subset="pets"):
    """A subset whose row n shows the image n.jpg. Returns the images."""
    images = {f"img/{number}.jpg": jpeg(seed=number) for number in range(rows)}
    write_mantis_table(Path(root) / subset, [mantis_row(str(n), [name]) for n, name in enumerate(images)])
    write_zip(Path(root) / subset / "train_images.zip", images)
    return images
