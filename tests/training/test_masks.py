"""An answer that is only context: the counts, `show`, the verdicts and our encoders agree."""

import random

import pytest
from megatron.energon import SkipSample

from tests.factories.energon import chat, members, write_dataset
from tests.factories.images import jpeg
from tests.training.samples import batch_of, small, supervised_text
from vlmprep import VlmprepError, api
from vlmprep.training import KimiTaskEncoder, QwenVLTaskEncoder


def talk(masks):
    turns = chat(*(text for n in range(len(masks)) for text in (f"<image>Question {n}?", f"Answer {n}.")))
    for answer, is_masked in zip(turns[1::2], masks, strict=True):
        answer |= {"weight": 0} if is_masked else {}
    return members(turns, [jpeg(32, 32)] * len(masks))


@pytest.mark.parametrize(
    ("family", "kind"), [("qwen3-vl", QwenVLTaskEncoder), ("kimi-k2.5", KimiTaskEncoder)]
)
def test_only_unmasked_answers_are_trained_on_at_any_length(
    processor_of, processor_folder, tmp_path, family, kind
):
    rng, processor = random.Random(0), processor_of(family)
    masks = {f"k{n}": [rng.random() < 0.5 for _ in range(3)] + [False] for n in range(8)}
    dataset = write_dataset(tmp_path / "d", {key: talk(own) for key, own in masks.items()})
    for budget in (small(), small(seq_length=75)):
        shown = api.show(dataset, random=8, model=processor_folder(family), encoder="vlmprep", **vars(budget))
        for said in shown["samples"]:
            if said["verdict"] == "skipped":
                with pytest.raises(SkipSample):
                    batch_of(kind(processor, budget), talk(masks[said["key"]]))
                continue
            batch = batch_of(kind(processor, budget), talk(masks[said["key"]]))
            learnt = supervised_text(processor, batch)
            counts = batch["input_ids"].shape[1], int((batch["labels"] != -100).sum())
            assert (said["sequence_length"], said["supervised_tokens"]) == counts
            assert not any(
                f"Answer {n}" in learnt for n, is_masked in enumerate(masks[said["key"]]) if is_masked
            )
            if budget == small():
                assert said["verdict"] == "ok" and learnt.count("Answer") == masks[said["key"]].count(False)
                assert learnt == "".join(span["text"] for span in said["spans"] if span["supervised"])


def test_an_encoder_that_would_train_on_them_is_an_error(processor_folder, tmp_path):
    dataset = write_dataset(tmp_path / "d", {f"k{n}": talk([n == 0, False]) for n in range(4)})
    options = {"model": processor_folder("qwen3-vl"), "encoder": "recipe"}
    findings = api.validate(dataset, real_samples="none", **options)["findings"]
    assert [(each["key"], each["code"]) for each in findings if each["severity"] == "error"] == [
        ("k0", "masked_answer_trained")
    ]
    with pytest.raises(VlmprepError, match="would learn unwanted answers from 1 of"):
        api.train_command(dataset, **options)
