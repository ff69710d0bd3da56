"""tests/data/format-1-curated was written by `curate` of release 0.2.0. Never regenerate it."""

import shutil
from pathlib import Path

import pytest

from tests.support import by_id, removed
from vlmprep import api
from vlmprep.training import ShardDataset

FROZEN = Path(__file__).parents[1] / "data" / "format-1-curated"


@pytest.fixture
def dataset(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "moved")


def test_it_opens_whole_without_its_inputs(dataset, tmp_path):
    report = api.stats(dataset, html=tmp_path / "report.html")
    assert (report["samples"], report["budget"]["seq_length"]) == (6, 2048)
    assert "data:image" in (tmp_path / "report.html").read_text()  # The matched pairs.
    assert sorted(each["reason"] for each in removed(dataset)) == ["duplicate", "leak"]
    assert api.status(dataset)["published"]
    assert [len(ShardDataset(dataset, split=split)) for split in ("train", "val")] == [5, 1]


def test_it_validates_and_every_sample_passes_a_real_encoder(dataset):
    report = api.validate(dataset, encoder="vlmprep", real_samples="all")
    assert (report["ok"], report["checked"]["hashes"]) == (True, True)
    assert report["checked"]["real_runs"][0]["delivered"] == 6


def test_it_can_be_curated_again(dataset, out):
    api.curate([dataset], out, num_workers=1)
    assert by_id(out) == by_id(FROZEN)
