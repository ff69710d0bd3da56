import re

import pytest
import torch
from megatron.energon import SkipSample
from tokenizers import Regex, pre_tokenizers
from transformers import AutoProcessor
from transformers.convert_slow_tokenizer import TikTokenConverter

from tests.factories.energon import chat, members
from tests.factories.images import jpeg, photo
from tests.training.samples import batch_of, dataset, encode, frames, mixed_samples, small, supervised_text
from vlmprep import Budget, UsageError
from vlmprep.training import KimiTaskEncoder, ShardDataset, kimi_collate, split_microbatches


def example(*sizes, before=()):
    parts = [{"type": "image", "image": photo(*size)} for size in sizes]
    return {"conversation": chat(*before, [*parts, {"type": "text", "text": "What?"}], "Red.")}


@pytest.fixture
def mixed_batch(kimi):
    examples = [
        example(),
        example((56, 56), (84, 56)),
        example((280, 280), before=("Hi", "Hello")),
        example((28, 28)),
    ]
    return kimi_collate(examples, kimi, max_length=80)


def test_every_sample_has_an_entry_and_text_only_and_orphaned_ones_have_0(kimi, mixed_batch):
    assert mixed_batch["n_images_per_sample"].tolist() == [0, 2, 0, 1]
    assert (mixed_batch["input_ids"] == kimi.image_token_id).sum(1).tolist() == [0, 10, 0, 1]
    assert mixed_batch["image_grid_thw"].tolist() == [[1, 4, 4], [1, 4, 6], [1, 2, 2]]
    assert mixed_batch["input_ids"].shape == (4, 80)
    assert supervised_text(kimi, mixed_batch, row=2) == "Hello<|im_end|>"


def test_a_batch_of_text_still_has_its_entries(kimi):
    assert kimi_collate([example(), example()], kimi)["n_images_per_sample"].tolist() == [0, 0]


def test_a_cut_keeps_the_images_before_it(kimi):
    batch = kimi_collate([example((28, 28), (280, 280))], kimi, max_length=80)
    assert batch["n_images_per_sample"].tolist() == [1]
    assert (batch["input_ids"] == kimi.image_token_id).sum() == 1


@pytest.mark.parametrize(("count", "rows"), [(1, [4]), (2, [2, 2]), (3, [2, 2]), (4, [1, 1, 1, 1])])
def test_each_microbatch_gets_the_images_of_its_own_rows(kimi, mixed_batch, count, rows):
    parts = split_microbatches(mixed_batch, count)
    assert [len(part["labels"]) for part in parts] == rows
    for part in parts:
        assert (part["input_ids"] == kimi.image_token_id).sum() * 4 == len(part.get("pixel_values", ()))
    pixels = torch.cat([part["pixel_values"] for part in parts if "pixel_values" in part])
    assert torch.equal(pixels, mixed_batch["pixel_values"])


def test_videos_have_true_times_and_are_chunked_too(kimi):
    long = members(chat("<video>", "Red."), [], [frames(5, 56, 56)], [[0.25, 1, 2, 3, 61.5]])
    short = members(chat("<video>", "Red."), [], [frames(2, 28, 28)])
    batch = batch_of(KimiTaskEncoder(kimi, small()), long, short)
    assert re.findall(r"[\d:]+\.\d+", kimi.tokenizer.decode(batch["input_ids"][0])) == [
        "00:00:00.250",
        "00:01:01.500",
    ]
    grids = [part["video_grid_thw"].tolist() for part in split_microbatches(batch, 2)]
    assert grids == [[[4, 4, 4], [4, 4, 4]], [[4, 2, 2]]]


def test_a_turn_whose_video_cannot_fit_goes_whole(kimi):
    sample = members(chat("Hi", "Hello", "See<video>", "Red."), [], [frames(8, 280, 280)])
    batch = batch_of(KimiTaskEncoder(kimi, small(seq_length=100)), sample)
    assert kimi.tokenizer.decode(batch["input_ids"][0]).endswith("Hello<|im_end|>")
    assert "pixel_values_videos" not in batch


def test_the_encoder_skips_what_a_collate_must_keep(kimi):
    assert (kimi_collate([example((280, 280))], kimi, max_length=80)["labels"] == -100).all()
    with pytest.raises(SkipSample, match="no answer"):
        encode(
            KimiTaskEncoder(kimi, Budget(seq_length=80)), members(chat("<image>", "Red."), [jpeg(280, 280)])
        )


def test_the_collate_on_the_adapter_equals_the_encoder(kimi, tmp_path):
    samples = mixed_samples()
    collated = kimi_collate(list(ShardDataset(dataset(tmp_path, samples))), kimi)
    encoded = batch_of(KimiTaskEncoder(kimi), *samples.values())
    assert supervised_text(kimi, collated, row=1) == "A cat.<|im_end|>A dog.<|im_end|>"
    for name, tensor in collated.items():
        assert torch.equal(tensor, encoded[name]), name


def test_an_address_in_place_of_an_image_is_refused(kimi):
    with pytest.raises(ValueError, match="Give a PIL image"):
        kimi_collate([{"conversation": chat([{"type": "image", "image": "cat.jpg"}], "Red.")}], kimi)


def test_a_tokenizer_that_transformers_made_from_bare_ranks_is_refused(processor_folder):
    processor = AutoProcessor.from_pretrained(processor_folder("kimi-k2.5"))
    processor.tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Split(
        Regex(TikTokenConverter().pattern), "isolated"
    )
    with pytest.raises(UsageError, match="splits text otherwise"):
        kimi_collate([example()], processor)
