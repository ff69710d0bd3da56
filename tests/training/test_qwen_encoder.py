import json
import pickle
import re

import numpy as np
import pytest
import torch
from megatron.energon import SkipSample
from PIL import Image

from tests.factories.energon import chat, members
from tests.factories.images import decode, jpeg
from tests.factories.images import encode as encode_image
from tests.training.samples import batch_of, encode, frames, mixed_samples, small, supervised_text
from vlmprep.core.errors import UsageError
from vlmprep.training import QwenVLTaskEncoder


def encoder_for(processor, **budget):
    return QwenVLTaskEncoder(processor, small(**budget))


def text(processor, batch):
    """The first row, with each run of placeholders as its length."""
    decoded = processor.tokenizer.decode(batch["input_ids"][0])
    return re.sub(r"(<\|(image|video)_pad\|>)+", lambda run: f"[{run[0].count('pad')}]", decoded)


def test_images_stay_where_the_text_has_them(qwen):
    batch = batch_of(encoder_for(qwen), mixed_samples()["images"])
    assert text(qwen, batch) == (
        "<|im_start|>user\nCompare <|vision_start|>[4]<|vision_end|> with <|vision_start|>[8]<|vision_end|>."
        "<|im_end|>\n<|im_start|>assistant\nRed.<|im_end|>\n"
    )


def test_one_batch_holds_images_videos_and_text(qwen):
    batch = batch_of(encoder_for(qwen), *mixed_samples().values())
    visual = batch["visual_inputs"]
    assert visual.image_grid_thw.tolist() == [[1, 4, 4], [1, 4, 8], [1, 8, 4]]
    assert visual.video_grid_thw.tolist() == [[2, 4, 4], [3, 4, 4]]
    assert visual.pixel_values.shape == (80, 3 * 2 * 16 * 16)
    assert visual.pixel_values_videos.shape == (80, 3 * 2 * 16 * 16)
    assert (batch["mm_token_type_ids"] == 1).sum(1).tolist() == [12, 0, 0, 8]
    assert (batch["mm_token_type_ids"] == 2).sum(1).tolist() == [0, 0, 8, 12]
    assert torch.equal(batch["attention_mask"] == 0, batch["input_ids"] == qwen.tokenizer.pad_token_id)


def test_loss_is_on_the_next_token_of_answers_only(qwen):
    batch = batch_of(encoder_for(qwen), mixed_samples()["text"])
    assert supervised_text(qwen, batch) == "A cat.<|im_end|>\nA dog.<|im_end|>\n"
    positions = batch["loss_mask"][0].nonzero()[:, 0]
    assert torch.equal(batch["labels"][0, positions], batch["input_ids"][0, positions + 1])


def test_an_answer_that_merges_with_the_role_marker_is_supervised_from_the_merged_token(qwen):
    assert len(qwen.tokenizer.encode("\n\n")) == 1
    batch = batch_of(encoder_for(qwen), members(chat("Hi", "\nRed.")))
    assert supervised_text(qwen, batch) == "\n\nRed.<|im_end|>\n"


def test_tools_and_tool_calls_reach_the_template(qwen):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "zoom"}}]}
    conversation = {"messages": [*chat("Hi"), call], "tools": [{"name": "zoom"}]}
    batch = batch_of(encoder_for(qwen), members(conversation))
    assert 'Tools: [{"name": "zoom"}]' in text(qwen, batch)
    assert supervised_text(qwen, batch) == '<tool_call>{"name": "zoom"}</tool_call><|im_end|>\n'


def test_a_parts_own_size_is_ignored(qwen):
    parts = [{"type": "image", "resized_height": 320, "resized_width": 320, "text": None}]
    batch = batch_of(encoder_for(qwen), members(chat(parts, "Red."), [jpeg(64, 64)]))
    assert batch["visual_inputs"].image_grid_thw.tolist() == [[1, 4, 4]]


@pytest.mark.parametrize(
    ("budget", "grid"),
    [
        ({"max_pixels": 4096}, [1, 4, 4]),
        ({"max_pixels": None}, [1, 10, 10]),
        ({"min_pixels": None, "max_pixels": None}, [1, 16, 16]),
    ],
)
def test_pixel_bounds_come_from_the_budget_or_else_the_processor(qwen, budget, grid):
    batch = batch_of(encoder_for(qwen, **budget), members(chat("<image>", "Red."), [jpeg(160, 160)]))
    assert batch["visual_inputs"].image_grid_thw.tolist() == [grid]


@pytest.mark.parametrize(
    ("stored", "timestamps", "most", "shown"),
    [
        (4, [[1, 2, 7, 8]], 60, ["1.5", "7.5"]),
        (3, [[0, 1, 9]], 60, ["0.5", "9.0"]),
        (1, [[3]], 60, ["3.0"]),
        (10, [list(range(10))], 4, ["1.5", "7.5"]),
        (4, None, 60, ["0.2", "1.2"]),
        (4, [[5]], 60, ["0.2", "1.2"]),
    ],
)
def test_the_prompt_has_the_times_of_the_frames_that_are_kept(qwen, stored, timestamps, most, shown):
    sample = members(chat("<video>", "Red."), [], [frames(stored)], timestamps)
    batch = batch_of(encoder_for(qwen, max_num_frames=most), sample)
    assert re.findall(r"<([\d.]+) seconds>", text(qwen, batch)) == shown


def test_qwen2_5_gets_true_seconds_per_grid(processor_of):
    sample = members(chat("<video><video>", "Red."), [], [frames(5), frames(1)], [[0, 3, 6, 9, 12], [4]])
    batch = batch_of(encoder_for(processor_of("qwen2.5-vl")), sample)
    assert batch["visual_inputs"].second_per_grid_ts.tolist() == [6.0, 1.0]


@pytest.mark.parametrize(
    ("budget", "reason"),
    [
        ({"max_num_images": 1}, "2 images"),
        ({"max_visual_tokens": 1}, "2 visual"),
        ({"seq_length": 10}, "no answer"),
    ],
)
def test_a_sample_over_budget_is_skipped(qwen, budget, reason):
    with pytest.raises(SkipSample, match=reason):
        encode(encoder_for(qwen, **budget), mixed_samples()["images"])


def test_a_sample_exactly_at_every_limit_is_left_as_it_is(qwen):
    sample = mixed_samples()["images"]
    whole = batch_of(encoder_for(qwen), sample)["input_ids"]
    tight = encoder_for(qwen, max_num_images=2, max_visual_tokens=12, seq_length=whole.shape[1])
    assert torch.equal(batch_of(tight, sample)["input_ids"], whole)


def test_an_answer_is_cut_only_if_no_whole_one_fits(qwen):
    sample = members(chat("Hi", "A cat sat on a mat.", "More", "No."))
    first_answer = int(batch_of(encoder_for(qwen), sample)["loss_mask"][0].argmax()) + 1
    assert batch_of(encoder_for(qwen, seq_length=first_answer + 1), sample)["loss_mask"].sum() == 1
    with pytest.raises(SkipSample):
        encode(encoder_for(qwen, seq_length=first_answer), sample)
    length = batch_of(encoder_for(qwen), sample)["input_ids"].shape[1]
    batch = batch_of(encoder_for(qwen, seq_length=length - 1), sample)
    assert text(qwen, batch).endswith("A cat sat on a mat.<|im_end|>\n")


def test_other_tools_pictures_arrive_as_a_viewer_shows_them(qwen):
    def pixels(image):
        return (
            batch_of(encoder_for(qwen), members(chat("<image>", "A"), [image]))["visual_inputs"].pixel_values
            + 0
        )

    sideways, ramp = jpeg(128, 64, orientation=6), np.tile(np.arange(0, 256, 4), (64, 1))
    for stored, shown in (
        (sideways, decode(sideways).rotate(-90, expand=True)),
        (encode_image(Image.new("RGBA", (64, 64)), "PNG"), Image.new("RGB", (64, 64), "white")),
        (
            encode_image(Image.fromarray(ramp.astype(np.uint16) * 257), "PNG"),
            Image.fromarray(ramp.astype(np.uint8)),
        ),
    ):
        assert torch.equal(pixels(stored), pixels(encode_image(shown, "PNG")))


@pytest.mark.parametrize("family", ["qwen3-vl", "qwen2.5-vl"])
def test_no_length_cuts_into_an_image_or_video(processor_of, family):
    processor = processor_of(family)
    sample = members(chat("Hi", "Hello", "See <image> and <video> now", "Red."), [jpeg(64, 64)], [frames(4)])
    (whole,) = encode(encoder_for(processor), sample).sequences
    image, video = whole.media
    assert processor.tokenizer.decode(whole.ids[image.end : video.start]) == " and "
    assert processor.tokenizer.decode(whole.ids[: image.start]).endswith("See ")
    assert processor.tokenizer.decode(whole.ids[video.end :]).startswith(" now")
    flat = 3 * processor.image_processor.patch_size**2
    patch_bytes = {"image": flat, "video": flat * processor.video_processor.temporal_patch_size}
    for length in range(image.start, len(whole) + 1):
        cut = whole.cut(length)
        inside = [item.start for item in whole.media if item.start < length < item.end]
        assert len(cut) == (inside[0] if inside else length)
        placeholders = torch.isin(cut.ids, torch.tensor([processor.image_token_id, processor.video_token_id]))
        items = [(item.kind, *item.tensors.values()) for item in cut.media]
        assert placeholders.sum() * 4 == sum(grids.prod() for _, _, grids in items)
        assert placeholders.sum() * 4 == sum(len(pixels) / patch_bytes[kind] for kind, pixels, _ in items)


BAD = {
    "does not decode": members(chat("<image>", "Red."), [jpeg()[:-200]]),
    "not a plain pickle": members(chat("Hi", "Red.")) | {"jpgs": pickle.dumps([print])},
    "has no .videos": {"jpgs": pickle.dumps([]), "json": json.dumps(chat("Hi", "Red.")).encode()},
    "no list of turns": members([]),
    "role 'robot'": members([{"role": "robot", "content": "Hi"}, *chat("Hi", "Red.")]),
    "special token": members(chat("Hi", "Red.<|vision_pad|>")),
    "2 <image> tags for 1": members(chat("<image><image>", "Red."), [jpeg()]),
    "0 <video> tags for 1": members(chat("Hi", "Red."), [], [frames(2)]),
    "renders 0 of 1": members(chat("Hi", "<image>"), [jpeg()]),
    "no assistant turn": members(chat("Hi")),
    "no frames": members(chat("<video>", "Red."), [], [[]]),
    "several sizes": members(chat("<video>", "Red."), [], [[jpeg(64, 64), jpeg(64, 32)]]),
    "aspect ratio": members(chat("<image>", "Red."), [jpeg(402, 2)]),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_sample_raises_with_its_cause(qwen, message):
    with pytest.raises(ValueError, match=message):
        encode(encoder_for(qwen), BAD[message])


@pytest.mark.parametrize("limit", [{"max_num_images": 1}, {"seq_length": 30}, {"max_num_frames": 2}])
@pytest.mark.parametrize("trailer", [b"", b"a camera's notes"])
def test_a_garbled_jpeg_is_dropped_whatever_the_budget(qwen, limit, trailer):
    sound = jpeg(320, 240)
    garbled = sound[: len(sound) // 2] + sound[len(sound) // 2 + 900 :] + trailer
    sample = members(
        chat("Hi", "Yes", "<image><image><video>", "Red."), [sound] * 2, [[sound, garbled, sound]]
    )
    with pytest.raises(ValueError, match="corrupt data"):
        encode(encoder_for(qwen, **limit), sample)


def test_padding_rounds_up_but_never_passes_seq_length(qwen):
    sample = mixed_samples()["text"]
    for options, width in [
        ({"pad_to_multiple_of": 100}, 100),
        ({"pad_to_multiple_of": 300}, 256),
        ({"pad_to_seq_length": True}, 256),
    ]:
        assert batch_of(QwenVLTaskEncoder(qwen, small(), **options), sample)["labels"].shape == (1, width)


def test_a_pack_is_its_samples_end_to_end(qwen):
    samples = list(mixed_samples().values())
    encoder = QwenVLTaskEncoder(
        qwen, small(packing_buffer_size=4), pad_to_multiple_of=8, pad_to_seq_length=True
    )
    pack = encoder.pack_selected_samples([encode(encoder, sample) for sample in samples[:3]])
    batch = encoder.encode_batch(encoder.batch([pack]))
    starts, lengths = batch["cu_seqlens_q_padded"].tolist(), batch["cu_seqlens_q"].diff().tolist()
    assert batch["input_ids"].shape == (1, 256) and starts[-1] == 256
    for sample, start, length in zip(samples, starts, lengths, strict=False):
        alone = batch_of(encoder_for(qwen), sample)
        assert start % 8 == 0
        for name in ("input_ids", "labels", "loss_mask", "position_ids"):
            assert torch.equal(batch[name][0, start : start + length], alone[name][0])


def test_settings_that_conflict_are_refused(qwen, kimi):
    with pytest.raises(UsageError, match="Load one of Qwen3VLProcessor"):
        QwenVLTaskEncoder(kimi)
    with pytest.raises(UsageError, match="multiple of 7"):
        QwenVLTaskEncoder(qwen, small(packing_buffer_size=4), pad_to_multiple_of=7)
    with pytest.raises(UsageError, match="no packing_buffer_size"):
        encoder_for(qwen).select_samples_to_pack([])
    with pytest.raises(UsageError, match="Make it 1"):
        batch_of(encoder_for(qwen, packing_buffer_size=4), *mixed_samples().values())
