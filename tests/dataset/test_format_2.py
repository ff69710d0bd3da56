"""tests/data/format-2 was written by the first release with that format. Never regenerate it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import by_id
from vlmprep import api

FROZEN = Path(__file__).parents[1] / "data" / "format-2"


@pytest.fixture
def dataset(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "moved")


def test_it_opens_with_its_masks_and_kept_columns(dataset, tmp_path):
    report = api.stats(dataset, per_sample=tmp_path / "samples.jsonl")
    assert (report["verdicts"]["ok"], report["recipe_encoder"]["verdicts"]["corrupted"]) == (3, 1)
    samples = map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines())
    assert {each["id"]: each["licence"] for each in samples} == {"masked": "mit", "clip": "cc0", "held": None}
    assert [turn.get("loss") for turn in by_id(dataset)["masked"]["json"]] == [None, False, None, None]


def test_it_validates_and_can_be_curated(dataset, out):
    report = api.validate(dataset, real_samples="all")
    assert (report["ok"], report["checked"]["hashes"]) == (True, True)
    api.curate(dataset, out, num_workers=1)
    assert by_id(out) == by_id(FROZEN)
