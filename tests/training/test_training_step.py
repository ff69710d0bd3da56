"""Tiny random models from transformers learn from the encoders' batches."""

import pytest
import torch

from tests.factories.tiny_models import tiny_model
from tests.training.samples import batch_of, mixed_samples, small
from vlmprep.training import KimiTaskEncoder, QwenVLTaskEncoder, split_microbatches


def assert_learns(model, inputs, labels):
    def loss():
        return torch.nn.functional.cross_entropy(model(**inputs).logits.flatten(0, 1), labels.flatten())

    pixels = [value.requires_grad_() for name, value in inputs.items() if name.startswith("pixel_values")]
    model.zero_grad()
    before = loss()
    before.backward()
    torch.optim.SGD(model.parameters(), lr=0.05).step()
    assert loss() < before
    assert all(tensor.grad.abs().sum() > 0 for tensor in pixels)


@pytest.mark.parametrize("family", ["qwen3-vl", "qwen2.5-vl", "qwen2-vl"])
def test_qwen_takes_a_step_on_a_mixed_batch(processor_of, family):
    processor = processor_of(family)
    batch = batch_of(QwenVLTaskEncoder(processor, small()), *mixed_samples().values())
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask", "mm_token_type_ids")}
    visual = batch["visual_inputs"].normalized_for_model()
    assert {"pixel_values", "pixel_values_videos"} <= set(visual)
    assert_learns(tiny_model(family, processor), inputs | visual, batch["labels"])


def test_kimi_takes_a_step_on_each_microbatch(kimi):
    samples = [mixed_samples()[name] for name in ("images", "text", "text", "images")]
    model = tiny_model("kimi-k2.5", kimi)
    for part in split_microbatches(batch_of(KimiTaskEncoder(kimi, small()), *samples), 2):
        inputs = {
            name: part[name] for name in ("input_ids", "attention_mask", "pixel_values", "image_grid_thw")
        }
        assert_learns(model, inputs, part["labels"])


def test_kimi_takes_a_step_on_video(kimi, monkeypatch):
    batch = batch_of(KimiTaskEncoder(kimi, small()), *mixed_samples().values())
    model = tiny_model("kimi-k2.5", kimi)

    # The model's own method splits the features as if its vision tower had not pooled the frames, and raises.
    def video_features(pixels, grids, **_):
        output = model.model.vision_tower(pixels, grid_thw=grids)
        output.pooler_output = [model.model.mm_projector(output.pooler_output).squeeze(1)]
        return output

    monkeypatch.setattr(model.model, "get_video_features", video_features)
    inputs = {name: batch[name] for name in kimi.model_input_names if name in batch}
    assert {"pixel_values", "pixel_values_videos"} <= set(inputs)
    assert_learns(model, inputs, batch["labels"])
