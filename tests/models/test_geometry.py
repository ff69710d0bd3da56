"""The arithmetic against the real code of transformers and qwen-vl-utils."""

import numpy as np
import pytest
import qwen_vl_utils
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers import AutoProcessor
from transformers.models.kimi_k25.image_processing_kimi_k25 import navit_resize
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize as image_resize
from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize as video_resize
from transformers.video_utils import VideoMetadata

from vlmprep.models.counts.resize import smart_resize
from vlmprep.models.families import KimiK25, Qwen3VL
from vlmprep.models.families.family import Processing
from vlmprep.models.releases import Release
from vlmprep.models.target import Target, TargetSpec

SIDE = st.integers(1, 100) | st.integers(1, 9000) | st.integers(1, 200).map(lambda n: n * 14)
INSTALLED = Release.parse(transformers.__version__)
many = settings(max_examples=600)


def one(*values):
    return [np.array([value]) for value in values]


def or_refused(function, *arguments, **options):
    try:
        return tuple(function(*arguments, **options))
    except ValueError:
        return 0, 0


@many
@given(
    SIDE, SIDE, st.sampled_from([28, 32, 56]), st.integers(1000, 300_000), st.integers(300_000, 13_000_000)
)
def test_smart_resize(width, height, factor, least, most):
    for real, clamp_first in ((image_resize, False), (qwen_vl_utils.smart_resize, True)):
        new_width, new_height = smart_resize(
            *one(width, height), factor, least, most, clamp_first=clamp_first
        )
        assert (new_height[0], new_width[0]) == or_refused(real, height, width, factor, least, most)


@many
@given(st.integers(1, 800), SIDE, SIDE)
def test_qwen3_video_tokens(frames, width, height):
    new_height, new_width = or_refused(video_resize, frames, height, width, 2, 32, 4096, 25165824)
    expected = -(-frames // 2) * new_height * new_width // 1024
    assert Qwen3VL(Processing(*Qwen3VL.published, INSTALLED)).video_tokens(*one(frames, width, height)) == [
        expected
    ]


@many
@given(SIDE, SIDE, st.integers(1, 70))
def test_kimi_tokens(width, height, frames):
    def tokens(patches):
        return np.prod(navit_resize(height, width, 14, 2, patches, 512)[1]) // 28**2

    kimi = KimiK25(Processing(*KimiK25.published))
    assert kimi.image_tokens(*one(width, height)) == [tokens(16384)]
    assert kimi.video_tokens(*one(frames, width, height)) == [tokens(4096) * -(-frames // 4)]


def test_qwen3_resampling(model):
    real, family = AutoProcessor.from_pretrained(model).video_processor, Target(TargetSpec("", model)).family
    for frames in [*range(2, 200, 2), 10_000]:
        assert family.sampled_frames(frames) == real.sample_frames(VideoMetadata(frames)).tolist()
    assert len(family.sampled_frames(58)) == 4


@pytest.mark.parametrize("family", ["qwen3-vl", "qwen2.5-vl"])
def test_the_per_frame_pixel_cap(model_of, family):
    target, real = (
        Target(TargetSpec("", model_of(family))),
        AutoProcessor.from_pretrained(model_of(family)).video_processor,
    )
    cap = {"cap_pixels_per_frame": True, "max_video_tokens": 40}
    ours = type(target.family)(Processing(target.files.image_config, target.files.video_config | cap))
    real.max_video_tokens = 40
    grid = real([[Image.new("RGB", (640, 360))] * 4], do_sample_frames=False, cap_pixels_per_frame=True)[
        "video_grid_thw"
    ]
    assert (
        ours.video_tokens(*one(4, 640, 360))
        == [int(grid.prod()) // 4]
        != target.family.video_tokens(*one(4, 640, 360))
    )
