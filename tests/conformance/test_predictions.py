"""What vlmprep predicts and writes, held against Megatron-Bridge's own encoders."""

import json
import random

import pytest

from tests.factories.edge_cases import SEQ_LENGTH, edge_cases
from tests.factories.energon import chat, write_dataset
from tests.factories.images import jpeg
from tests.factories.sources import row, write_files, write_jsonl
from tests.factories.text import prose
from tests.factories.videos import clip
from tests.support import stored

SMALL_BUDGET = {"seq_length": 600, "min_pixels": 4096, "max_pixels": 120_000, "max_num_images": 4}


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3-vl", {}),
        ("qwen2.5-vl", {}),
        ("qwen3-vl", {"encoder": "bridge-hf"}),
        ("qwen3-vl", {"encoder": "vlmprep"}),
        ("qwen3-vl", {"packing_buffer_size": 8}),
        ("qwen3-vl", {"min_pixels": 4096, "max_num_images": 1, "max_num_frames": 2, "max_visual_tokens": 60}),
    ],
)
def test_every_edge_case_ends_as_predicted(held_against_the_trainer, model_of, tmp_path, family, options):
    # Bridge would run the pickle, and `stats` decodes no JPEG.
    cases = {key: case[0] for key, case in edge_cases().items() if key not in ("runs_code", "garbled")}
    options = {"model": model_of(family), "seq_length": SEQ_LENGTH, "encoder": "bridge-qwen"} | options
    verdicts = held_against_the_trainer(write_dataset(tmp_path / "edges", cases), **options)
    assert verdicts["ok"] >= 3 and verdicts["dropped"] > 5


@pytest.fixture
def costly(source):
    rng = random.Random(0)
    write_files(source, {"a.jpg": jpeg(640, 480), "a.mp4": clip(100, rate=10, size=(320, 240))})
    rows = [row(n, "<image>" * n + "Q", images=["a.jpg"] * n) for n in range(7)]
    rows.append({"id": "turns", "messages": chat(*(prose(rng, 100) for _ in range(8)))})
    rows.append(row("video", "<video>Q", video="a.mp4"))
    return write_jsonl(source / "train.jsonl", rows)


@pytest.mark.parametrize("over_budget", ["drop", "fit"])
def test_bridge_loses_nothing_after_over_budget(held_against_the_trainer, prepare, costly, out, over_budget):
    summary = prepare(costly, over_budget=over_budget, encoder="recipe", **SMALL_BUDGET)
    assert summary["rejected"] >= 2
    verdicts = held_against_the_trainer(out)
    assert verdicts["ok"] + verdicts["fitted"] + verdicts["altered"] == summary["written"]["train"] >= 4


def test_every_stored_frame_reaches_bridges_own_encoder(
    held_against_the_trainer, prepare, source, out, model
):
    write_files(source, {"a.mp4": clip(290, rate=10, size=(640, 480))})
    prepare(write_jsonl(source / "train.jsonl", [row("a", "<video>Q", video="a.mp4")]), encoder="recipe")
    (sample,) = stored(out).values()
    assert len(sample["videos"][0]) == 58
    assert held_against_the_trainer(out, encoder="recipe") == {"altered": 1}
    assert held_against_the_trainer(out, encoder="recipe", model=model) == {"corrupted": 1}


@pytest.mark.parametrize("release", ["6.0.1", "7.3.2", "newest"])
def test_a_converted_dataset_loads_as_it_is(run_module_in, prepare, costly, out, release):
    prepare(costly, encoder="vlmprep")
    keys = json.loads(run_module_in(f"energon-{release}", "load_keys", out).splitlines()[-1])
    assert sorted(keys) == list(stored(out))
