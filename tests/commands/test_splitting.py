"""Which rows go to val, and the order in which loader workers get the rest."""

import hashlib
from collections import Counter

import pytest
import yaml

from tests.factories.images import jpeg
from tests.factories.sources import (
    mantis_row,
    row,
    write_files,
    write_jsonl,
    write_mantis,
    write_mantis_table,
)
from tests.support import shard_bytes, stored
from vlmprep import api

PICTURES = [jpeg(16, 16, seed) for seed in range(300)]


def pictures_in(out, split):
    return [sample["jpgs"] for sample in stored(out).values() if sample["split"] == split]


def shared(out):
    train, val = ({each for own in pictures_in(out, split) for each in own} for split in ("train", "val"))
    return train & val


@pytest.mark.parametrize("inline", [False, True])
def test_val_shares_no_picture_with_train(prepare, source, out, tmp_path, inline):
    # Every picture is there under two names.
    write_files(source, {f"{n}.jpg": PICTURES[n % 100] for n in range(200)})
    images = [[PICTURES[n % 100] if inline else f"{n % 200}.jpg"] for n in range(500)]
    write_mantis_table(source, [mantis_row(str(n), own) for n, own in enumerate(images)])
    prepare(validation_fraction=0.1, max_samples_per_tar=70)
    assert not shared(out) and 40 <= len(pictures_in(out, "val")) <= 60
    assert api.validate(out, real_samples="none", num_workers=1)["errors"] == 0

    for task in (1, 0):
        prepare(
            to=tmp_path / "tasks", validation_fraction=0.1, max_samples_per_tar=70, num_tasks=2, task_id=task
        )
    assert shard_bytes(tmp_path / "tasks") == shard_bytes(out)


def test_rows_that_are_linked_through_other_rows_stay_together(prepare, out):
    chains = [
        row(f"{n}-{m}", images=PICTURES[n + m : n + m + 2]) for n in range(0, 300, 4) for m in (2, 0, 1)
    ]
    prepare(chains, validation_fraction=0.2)
    assert not shared(out) and len(pictures_in(out, "val")) == 45


@pytest.mark.parametrize("with_logo", [280, 299])
def test_a_logo_leaves_val_near_its_fraction(prepare, out, with_logo):
    logo, *others = PICTURES
    prepare(
        [row(n, images=[own, logo][: 1 + (n < with_logo)]) for n, own in enumerate(others)],
        validation_fraction=0.1,
    )
    assert shared(out) <= {logo} and 15 <= len(pictures_in(out, "val")) <= 45


def test_rows_that_share_nothing_keep_the_split_of_bridges_script(prepare, source, out):
    write_mantis(source, 100)
    prepare(validation_fraction=0.2)
    for key, sample in stored(out).items():
        draw = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) / 2**64
        assert sample["split"] == ("val" if draw < 0.2 else "train")


def test_each_workers_range_has_the_whole_mixture(prepare, source, out):
    for subset, count in {"a": 160, "b": 80, "c": 80}.items():
        (source / subset).mkdir()
        write_jsonl(source / subset / "train.jsonl", map(row, range(count)))
    prepare(max_samples_per_tar=10)
    shards = yaml.safe_load((out / ".nv-meta/split.yaml").read_text())["split_parts"]["train"]
    subsets = [chr((out / shard).read_bytes()[0]) for shard in shards]
    assert [Counter(subsets[at : at + 8]) for at in range(0, 32, 8)] == [{"a": 4, "b": 2, "c": 2}] * 4
    assert api.stats(out)["uneven_ranks"] is None
