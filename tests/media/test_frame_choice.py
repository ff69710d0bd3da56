from itertools import accumulate

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vlmprep.media.clip_index import runs_to_decode
from vlmprep.media.frame_choice import choose_frames
from vlmprep.models.counts.resize import size_within


def steady(frames, fps=25):
    return [number / fps for number in range(frames)]


def test_frames_are_taken_at_the_rate_asked_for():
    assert choose_frames(steady(60, 30), 0, 2, 2, 60, 2) == [0, 15, 30, 45]


def test_the_last_frame_fills_the_patch():
    assert choose_frames(steady(45, 30), 0, 1.5, 2, 60, 2) == [0, 15, 30, 44]
    assert choose_frames([0.0], 0, 0.04, 2, 60, 4) == [0, 0, 0, 0]


def test_above_the_limit_frames_span_the_whole_clip():
    assert choose_frames(steady(1001), 0, 40.04, 2, 7, 2) == [0, 200, 400, 600, 800, 1000]


def test_a_slow_source_is_not_padded_with_repeats():
    assert choose_frames(steady(4, 0.5), 0, 8, 2, 60, 2) == [0, 1, 2, 3]


@given(
    st.lists(st.floats(0.001, 3), max_size=200),
    st.floats(0.1, 60),
    st.one_of(st.none(), st.integers(4, 70)),
    st.sampled_from([1, 2, 4]),
    st.floats(0, 0.99),
)
def test_any_choice_is_ordered_and_fills_whole_patches(gaps, fps, most, patch, start_share):
    times = list(accumulate(gaps, initial=0.0))
    end = times[-1] + 0.04
    chosen = choose_frames(times, start_share * end, end, fps, most, patch)
    assert chosen == sorted(chosen) and chosen[0] >= 0 and chosen[-1] < len(times)
    assert len(chosen) % patch == 0 and len(chosen) <= (most or len(chosen))
    assert len(chosen) - len(set(chosen)) < patch


@given(st.integers(16, 5000), st.integers(16, 5000), st.integers(10_000, 3_000_000))
def test_a_size_is_never_enlarged(width, height, pixels):
    new_width, new_height = size_within(np.array(width), np.array(height), pixels)
    assert new_width <= width and new_height <= height and new_width * new_height <= pixels


def test_a_frame_before_its_keyframe_needs_the_gop_before():
    pts, keyframes = [0, 2, 1, 5, 3, 4, 6, 9, 7, 8], [0, 3, 7]
    assert runs_to_decode([1, 6], pts, keyframes) == [range(2), range(3, 7)]
    assert runs_to_decode([8], pts, keyframes) == [range(3, 9)]
