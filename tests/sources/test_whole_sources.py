"""A source is read whole, or the job stops and says what is missing."""

import io
import os
import tarfile

import pytest

from tests.factories.images import jpeg
from tests.factories.sources import row, write_files, write_jsonl, write_tar, write_zip
from tests.support import by_id, cli
from vlmprep import UsageError
from vlmprep.sources.find.gaps import missing_parts
from vlmprep.sources.find.splits import split_called

ROW = '{"question": "Q", "answer": "A"}'


@pytest.mark.parametrize("pattern", ["", "*/*.jsonl", "**/*.jsonl"])
@pytest.mark.parametrize("fault", ["unmounted", "forbidden"])
def test_a_subset_that_cannot_be_looked_into(source, prepare, monkeypatch, fault, pattern):
    write_files(source, {"a/train.jsonl": ROW})
    if fault == "unmounted":
        (source / "b").symlink_to("/mnt/not-mounted")
    else:  # Root may read any folder.
        (source / "b").mkdir()
        scandir = os.scandir

        def refusing(path):
            if str(path).endswith("source/b"):
                raise PermissionError(13, "Permission denied", path)
            return scandir(path)

        monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(UsageError, match=r"b (is a link to /mnt/not-mounted|can't be read).*--allow-partial"):
        prepare(source / pattern)
    assert prepare(source / pattern, allow_partial=True)["rows"] == 1
    assert prepare(subset="a", overwrite=True)["rows"] == 1


def test_a_gap_in_numbered_files(source, prepare):
    write_files(source, {f"train-0000{n}-of-00004.jsonl": ROW for n in (0, 1, 3)} | {"val.jsonl": ROW})
    for what in (source, source / "train-*"):
        with pytest.raises(UsageError, match=r"train-00002-of-00004\.jsonl is missing"):
            prepare(what)
    assert prepare(source / "train-0000[01]-*")["rows"] == 2
    assert prepare(split="val", overwrite=True)["rows"] == 1
    assert not list(missing_parts(["a-01-of-02-3fa.parquet", "a-02-of-02-77b.parquet"]))


def test_a_split_of_the_card_without_files(source, prepare):
    card = "---\nconfigs:\n- {config_name: a, data_files: a/*}\n- {config_name: b, data_files: b/*}\n---\n"
    write_files(source, {"README.md": card, "a/rows.jsonl": ROW})
    with pytest.raises(UsageError, match="train of b, which has no file"):
        prepare()
    assert prepare(subset="a")["rows"] == 1


def test_a_stray_file_hides_neither_captioned_images_nor_shards(source, prepare, tmp_path):
    captioned = {
        f"{n}.{kind}": data for n in range(20) for kind, data in (("jpg", jpeg()), ("txt", b"A wall."))
    }
    write_files(source, captioned | {"stray.jsonl": ROW})
    with pytest.raises(UsageError, match=r"no row names 0\.jpg, or 19 more"):
        prepare()
    write_jsonl(source / "stray.jsonl", [row(str(n), image=f"{n}.jpg") for n in range(20)])
    assert prepare()["rows"] == 20
    write_tar(write_files(tmp_path / "shards", {"stray.jsonl": ROW}) / "0.tar", captioned)
    with pytest.raises(UsageError, match=r"0\.tar holds samples"):
        prepare(tmp_path / "shards", overwrite=True)


@pytest.mark.parametrize(
    "split, names",
    {
        "test": "testmini test_public testA TestDev test2015 public_test held_out hold-out eval_en minitest",
        "val": "validation_2017 val2014 minival dev_en valid MMBenchDev valmini",
        "train": "train trainval train_val latest contest value device retrieval testimony open_ended",
    }.items(),
)
def test_what_looks_held_out(split, names):
    assert {name: split_called(name) for name in names.split()} == dict.fromkeys(names.split(), split)


def test_the_mapping_of_splits_is_printed_and_can_be_changed(source, out, prepare, model):
    write_files(source, {"testmini.jsonl": ROW, "validation_2017.jsonl": ROW})
    done = cli("prepare", source, "--output-dir", out, "--model", model)
    assert "testmini -> test, validation -> val" in done.stdout
    assert prepare(map_split="testmini=train", overwrite=True)["written"] == {"train": 1, "val": 1, "test": 0}
    with pytest.raises(UsageError, match="names no split of the source: testmini, validation"):
        prepare(map_split="mini=train", overwrite=True)
    assert prepare(source / "testmini.jsonl", overwrite=True)["written"]["test"] == 1


def test_captions_in_a_held_out_folder(source, out, prepare):
    write_files(
        source,
        {
            f"{stem}.{kind}": data
            for stem in ("a", "cats/testmini/b")
            for kind, data in (("jpg", jpeg()), ("txt", "A wall."))
        },
    )
    prepare()
    assert {id: sample["split"] for id, sample in by_id(out).items()} == {
        "a.jpg": "train",
        "cats/testmini/b.jpg": "test",
    }


def test_a_rows_split_chooses_its_zip(source, out, prepare):
    for seed, split in enumerate(("train", "val")):
        write_zip(source / f"{split}_images.zip", {"0.jpg": jpeg(seed=seed)})
    write_jsonl(
        source / "rows.jsonl", [row(name, image="0.jpg", part=name) for name in ("train", "validation")]
    )
    assert prepare(split_column="part")["splits_mapped"] == {"train": "train", "validation": "val"}
    assert [sample["jpgs"] for sample in by_id(out).values()] == [[jpeg(seed=0)], [jpeg(seed=1)]]


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
@pytest.mark.parametrize("name", ["media.tar", "media.tar.gz", "shard.tar", "shard.tar.gz"])
def test_a_link_in_a_tar_is_a_file(source, out, prepare, name, kind):
    with tarfile.open(source / name, "w:gz" if name.endswith("gz") else "w") as tar:
        for member, data in {
            "a.jpg": jpeg(),
            "a.txt": b"A.",
            "b.jpg": None,
            "b.txt": b"B.",
            "c.jpg": None,
            "c.txt": b"C.",
        }.items():
            info = tarfile.TarInfo(member)
            info.size, info.type, info.linkname = (
                (len(data), tarfile.REGTYPE, "") if data else (0, kind, "a.jpg")
            )
            tar.addfile(info, data and io.BytesIO(data))
    if name.startswith("media"):
        write_jsonl(source / "rows.jsonl", [row(id, image=f"{id}.jpg") for id in "abc"])
    prepare()
    assert {id: sample["jpgs"] for id, sample in by_id(out).items()} == {id: [jpeg()] for id in "abc"}
