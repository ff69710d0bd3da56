"""Generated conversations, on published vocabularies and templates, against the real encoders.

To search further: VLMPREP_CONVERSATIONS=3000 VLMPREP_SEED=1 make conformance
"""

import json
import os

import pytest

from tests.factories.awkward import awkward_rows, awkward_samples
from tests.factories.energon import write_dataset
from tests.factories.families import MODELS
from tests.factories.published import OTHER_MODELS, QWEN_MODELS
from vlmprep import api

COUNT, SEED = int(os.environ.get("VLMPREP_CONVERSATIONS", 200)), int(os.environ.get("VLMPREP_SEED", 0))
SMALL = {"min_pixels": 3136, "max_pixels": 12544, "seq_length": 2048}
TARGETS = [
    *(
        (model, encoder, None)
        for model in ("qwen2.5-vl", "qwen3-vl", "qwen3.5")
        for encoder in ("bridge-qwen", "bridge-hf", "vlmprep")
    ),
    *((model, "bridge-hf", None) for model in list(QWEN_MODELS)[3:]),
    ("qwen3.8", "vlmprep", None),
    ("qwen3-vl", "bridge-qwen", 8),
]


@pytest.mark.parametrize(("model", "encoder", "packing"), TARGETS)
def test_fate_and_counts_are_the_real_encoders(
    held_against_the_trainer, published, tmp_path, model, encoder, packing
):
    seed = f"{SEED}{TARGETS.index((model, encoder, packing)):02}"
    # Some are too long for this length, and are cut, or fitted.
    target = {"model": published(model), "encoder": encoder, "packing_buffer_size": packing}
    dataset = write_dataset(tmp_path / "awkward", awkward_samples(COUNT, seed))
    verdicts = held_against_the_trainer(dataset, **target, **SMALL | {"seq_length": 160})
    assert min(verdicts["ok"], verdicts["dropped"]) > COUNT / 20


@pytest.mark.parametrize(
    ("model", "encoder", "keeps_frames", "seq_length"),
    [
        *((model, "recipe", True, 600) for model in ("gemma3", "gemma4", "nemotron-omni")),
        *((model, "recipe", True, 2048) for model in ("ministral3-marked", "muse-spark")),
        # At the first length most pictures are cut, and at the second hardly any.
        *((model, "recipe", True, n) for model in ("ministral3", "inkling2", "glm-4.5v") for n in (64, 2048)),
        ("nemotron-super", "bridge-hf", True, 2048),
        ("muse-glimmer", "recipe", False, 2048),
    ],
)
def test_so_are_those_of_other_families(
    held_against_the_trainer, env_python, published, tmp_path, model, encoder, keeps_frames, seq_length
):
    folder, own = published(model), MODELS[OTHER_MODELS[model][0]]
    if keeps_frames:
        folder = api.copy_processor(folder, tmp_path / "copy")["processor"]
    words = {"tokens": [*own.specials, *own.plain, "> </"]}
    dataset = write_dataset(tmp_path / "awkward", awkward_samples(COUNT, SEED, **words))
    options = {"model": folder, "encoder": encoder, "seq_length": seq_length}
    # Nemotron's recipes run code from the Hub, so only vlmprep's trial can stand a processor in for it.
    if not (is_nemotron := "nemotron" in model):
        held_against_the_trainer(dataset, **options)
    if seq_length == 64:
        return
    samples = "all" if is_nemotron else COUNT // 5
    report = api.validate(dataset, real_samples=samples, encoder_python=env_python("bridge"), **options)
    assert [
        each for each in report["findings"] if each["code"] in ("prediction_mismatch", "loader_died")
    ] == []
    (run,) = report["checked"]["real_runs"]
    assert run["delivered"] > run["samples"] / 8 and run["dropped"] > run["samples"] / 20


@pytest.mark.parametrize("model", ["gemma3", "gemma4", "ministral3", "muse-glimmer", "inkling2", "glm-4.5v"])
def test_and_those_of_our_encoder_for_them(published, tmp_path, model):
    own = MODELS[OTHER_MODELS[model][0]]
    samples = awkward_samples(COUNT, SEED, tokens=[*own.specials, *own.plain, "> </"])
    seq_length = 600 if "gemma" in model else 200
    options = {"model": published(model), "seq_length": seq_length, "real_samples": "all", "num_workers": 1}
    report = api.validate(write_dataset(tmp_path / "awkward", samples), **options)
    assert [
        each for each in report["findings"] if each["code"] in ("prediction_mismatch", "loader_died")
    ] == []
    (run,) = report["checked"]["real_runs"]
    assert run["delivered"] > run["samples"] / 8 and run["dropped"] > run["samples"] / 20


@pytest.mark.parametrize("model", ["qwen3-vl", "qwen3.5"])
def test_bridge_drops_nothing_that_is_converted_to_fit(env_python, published, prepare, out, model):
    rows = awkward_rows(COUNT, SEED)
    summary = prepare(
        rows, model=published(model), encoder="recipe", source_fps=2, over_budget="drop", **SMALL
    )
    report = api.validate(out, real_samples="all", encoder_python=env_python("bridge"))
    (run,) = report["checked"]["real_runs"]
    assert run["delivered"] == run["as_predicted"] == summary["written"]["train"] > COUNT / 3


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("qwen2.5-vl", "Qwen/Qwen2.5-VL-7B-Instruct"),
        ("qwen3-vl", "Qwen/Qwen3-VL-8B-Instruct"),
        ("qwen3.5", "Qwen/Qwen3.5-9B"),
        ("qwen3.8", "Qwen/Qwen3.8-27B"),
    ],
)
def test_an_estimate_is_never_more_hopeful(published, tmp_path, monkeypatch, model, name):
    monkeypatch.setattr("vlmprep.models.target.fetch_processor", lambda _: None)
    dataset = write_dataset(tmp_path / "awkward", awkward_samples(5 * COUNT, SEED))

    def counted(target):
        api.stats(dataset, model=target, per_sample=tmp_path / "counts.jsonl", **SMALL)
        return list(map(json.loads, (tmp_path / "counts.jsonl").read_text().splitlines()))

    pairs = list(zip(counted(published(model)), counted(name), strict=True))
    assert all(estimate["estimated"] for _, estimate in pairs)
    whole = [(exact, estimate) for exact, estimate in pairs if estimate["verdict"] == "ok"]
    assert len(whole) > COUNT
    assert [(exact["key"], exact["problems"]) for exact, _ in whole if exact["verdict"] != "ok"] == []
    assert all(estimate["visual_tokens"] == exact["visual_tokens"] for exact, estimate in whole)
    assert [e["key"] for e, estimate in whole if estimate["sequence_length"] < e["sequence_length"]] == []
