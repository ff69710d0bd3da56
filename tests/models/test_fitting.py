"""`stats`, `--over-budget fit` and the real encoder follow one plan."""

import json
import random
import re

import pytest
from megatron.energon import SkipSample
from transformers import AutoProcessor

from tests.factories.energon import chat, members, write_dataset
from tests.factories.images import jpeg
from tests.factories.text import prose
from tests.training.samples import batch_of
from vlmprep import Budget, api
from vlmprep.models.text.template import ChatTemplate
from vlmprep.training import KimiTaskEncoder, QwenVLTaskEncoder

IMAGES = [jpeg(*size) for size in ((640, 480), (100, 60), (300, 900))]
FRAMES = [jpeg(*size) for size in ((480, 360), (64, 64))]


def long_sample(rng):
    contents, images, videos = [], [], []
    for _ in range(rng.randint(1, 4)):
        own = rng.choices(IMAGES, k=rng.choice([0, 0, 1, 2, 4]))
        clips = [[rng.choice(FRAMES)] * rng.choice([4, 8, 16])] * (rng.random() < 0.3)
        contents += [
            "<image>" * len(own) + "<video>" * len(clips) + "Why?",
            prose(rng, rng.choice([3, 20, 90])),
        ]
        images, videos = images + own, videos + clips
    return members(chat(*contents), images, videos, [[1.5 * n for n in range(len(clip))] for clip in videos])


def counted(dataset, tmp_path, **options):
    api.stats(dataset, per_sample=tmp_path / "counts.jsonl", num_workers=1, **options)
    return {
        each["key"]: each for each in map(json.loads, (tmp_path / "counts.jsonl").read_text().splitlines())
    }


@pytest.mark.parametrize(
    ("family", "limits"),
    [
        ("qwen3-vl", {}),
        ("qwen3-vl", {"max_num_images": 3, "max_visual_tokens": 400, "min_pixels": 30_000}),
        ("qwen2.5-vl", {}),
        ("kimi-k2.5", {}),
    ],
)
def test_all_three_agree_to_the_token(model_of, tmp_path, family, limits):
    rng, limits = random.Random(family), limits | {"seq_length": 700}
    samples = {f"k{number}": long_sample(rng) for number in range(25)}
    options = {"model": model_of(family), "encoder": "vlmprep", **limits}
    dataset = write_dataset(tmp_path / "long", samples)
    api.curate(
        [dataset], tmp_path / "fit", over_budget="fit", max_reject_fraction=1, num_workers=1, **options
    )
    said, stored = counted(dataset, tmp_path, **options), counted(tmp_path / "fit", tmp_path)
    assert {"ok", "fitted", "truncated"} <= {each["verdict"] for each in said.values()}

    kind = KimiTaskEncoder if "kimi" in family else QwenVLTaskEncoder
    encoder = kind(AutoProcessor.from_pretrained(model_of(family)), Budget(**limits))
    for key, sample in samples.items():
        if said[key]["verdict"] == "skipped":
            with pytest.raises(SkipSample):
                batch_of(encoder, sample)
            continue
        batch = batch_of(encoder, sample)
        real = batch["input_ids"].shape[1], int((batch["labels"] != -100).sum())
        for counts in (said[key], stored[key]):
            assert (counts["sequence_length"], counts["supervised_tokens"]) == real, key


def test_images_shrink_then_frames_then_there_are_fewer_and_last_turns_go(model):
    turns = chat("<image><video>When?", "Now.", "Sure?", "the " * 100)
    sample = members(turns, [jpeg(1200, 800)], [[jpeg(640, 480)] * 8], [[*range(8)]])
    processor = AutoProcessor.from_pretrained(model)

    def arrives(seq_length):
        batch = batch_of(QwenVLTaskEncoder(processor, Budget(seq_length=seq_length)), sample)
        text, visual = processor.tokenizer.decode(batch["input_ids"][0]), batch["visual_inputs"]
        (times, *frame), image = visual.video_grid_thw[0].tolist(), int(visual.image_grid_thw.prod()) // 4
        return image < 950, frame != [30, 40], times < 4, len(re.findall("assistant", text)) < 2

    assert [sum(arrives(length)) for length in (4096, 2000, 1000, 500)] == [0, 1, 2, 3]
    assert arrives(2000)[0] and arrives(1000)[1] and arrives(500)[2] and arrives(260)[3]


def test_a_picture_with_pixel_boxes_keeps_its_size(model_of):
    encoder = QwenVLTaskEncoder(AutoProcessor.from_pretrained(model_of("qwen2.5-vl")), Budget(seq_length=800))
    sample = members(chat("<image><image>Where?", "At [10, 20, 300, 400]."), [jpeg(560, 560)] * 2)
    with pytest.raises(SkipSample):
        batch_of(encoder, sample)
    batch = batch_of(encoder, sample | {"meta.json": b'{"box_grids": {"1": [560, 560]}}'})
    other, boxed = batch["visual_inputs"].image_grid_thw.tolist()
    assert other[1] < 40 and boxed == [1, 40, 40]


def test_the_work_of_fitting_is_about_linear_in_the_turns(prepare, out, monkeypatch):
    rendered, render = [], ChatTemplate.render
    monkeypatch.setattr(
        ChatTemplate,
        "render",
        lambda self, turns, *a, **k: rendered.append(len(turns)) or render(self, turns, *a, **k),
    )
    prepare([{"messages": chat(*(f"Turn {n}." for n in range(2000)))}], over_budget="fit", seq_length=300)
    assert api.stats(out)["counts"]["sequence_length"]["max"] > 250
    assert 2000 <= sum(rendered) < 10 * 2000
