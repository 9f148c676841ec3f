import io
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foveal.errors import InvalidInputError
from foveal.media.keyframes import KeyframeSelector
from foveal.media.shots import ListedShot
from foveal.media.video import read_shots
from tests.media.clips import (
    add_flash,
    encode_video,
    join_with_dissolve,
    join_with_fade,
    join_with_wipe,
    make_ellipse_image,
    make_shot_frames,
)

SHOT_A, SHOT_B, SHOT_C = (make_shot_frames(make_ellipse_image(seed), 60) for seed in (1, 2, 3))
BLACK_FRAME, WHITE_FRAME = np.zeros_like(SHOT_A[0]), np.full_like(SHOT_A[0], 255)


def extract_shots(frames, listed_shots=None, frame_rate=25):
    data = encode_video(frames, frame_rate=frame_rate)
    return list(read_shots(io.BytesIO(data), 64, listed_shots))


def detect_boundaries(frames, frame_rate=25):
    return [shot.first_frame for shot in extract_shots(frames, frame_rate=frame_rate)[1:]]


def test_detector_finds_exact_cuts_around_two_frame_shot():
    assert detect_boundaries(SHOT_A + SHOT_B[:2] + SHOT_C) == [60, 62]


def test_detector_finds_cuts_between_uniform_colors():
    colors = (200, 0, 0), (255, 255, 255), (0, 0, 200), (128, 128, 128)
    frames = [np.full_like(BLACK_FRAME, color) for color in colors for _ in range(25)]
    assert detect_boundaries(frames) == [25, 50, 75]


def test_detector_finds_one_boundary_for_cut_with_blended_frame():
    assert detect_boundaries(join_with_dissolve(SHOT_A, SHOT_B, 1)) in ([59], [60])


@pytest.mark.parametrize("join_shots", [join_with_dissolve, join_with_wipe])
@pytest.mark.parametrize("length", [4, 12, 40])
def test_gradual_transition_has_one_boundary_and_no_keyframe(join_shots, length):
    before, after = extract_shots(join_shots(SHOT_A, SHOT_B, length))
    assert 60 - length <= after.first_frame <= 60
    assert before.keyframe < 60 - length
    assert after.keyframe >= 60


def test_detector_finds_long_dissolve_at_high_frame_rate():
    before, after = (make_shot_frames(make_ellipse_image(seed), 200, pan=0.0005) for seed in (1, 2))
    (boundary,) = detect_boundaries(join_with_dissolve(before, after, 120), frame_rate=60)
    assert 80 < boundary < 200


@pytest.mark.parametrize(("blank_count", "gray_level"), [(0, 0), (3, 0), (600, 0), (3, 255)])
def test_fade_out_and_in_has_one_boundary_and_no_keyframe(blank_count, gray_level):
    before, after = extract_shots(join_with_fade(SHOT_A, SHOT_B, 20, blank_count, gray_level))
    assert 58 + blank_count <= after.first_frame <= 80 + blank_count
    assert before.keyframe <= 40
    assert after.keyframe >= 80 + blank_count


def test_initial_fade_in_and_final_fade_out_belong_to_shot_and_have_no_keyframe():
    frames = join_with_dissolve([BLACK_FRAME] * 90, SHOT_A, 24)
    (shot,) = extract_shots(join_with_dissolve(frames, [BLACK_FRAME] * 90, 24))
    assert 90 <= shot.keyframe < 102


def test_black_video_has_one_shot():
    (shot,) = extract_shots([BLACK_FRAME] * 30)
    assert (shot.first_frame, shot.last_frame) == (0, 29)


@pytest.mark.parametrize("length", [1, 2, 4])
@pytest.mark.parametrize("brightness_offset", [70, 255])
def test_flash_is_neither_boundary_nor_keyframe(length, brightness_offset):
    (shot,) = extract_shots(add_flash(SHOT_A, 30, length, offset=brightness_offset))
    assert not 30 <= shot.keyframe < 30 + length


def test_detector_ignores_single_black_frame_and_lighting_change():
    frames = add_flash(SHOT_A, start=40, length=20, gain=1.2, offset=25)
    frames[20] = BLACK_FRAME
    assert detect_boundaries(frames) == []


@pytest.mark.parametrize("camera_motion", [{"pan": 0.06}, {"zoom": 1.02}])
def test_detector_finds_only_the_cut_during_fast_motion(camera_motion):
    before, after = (
        make_shot_frames(make_ellipse_image(seed), 40, **camera_motion) for seed in (1, 2)
    )
    assert detect_boundaries(before + after) == [40]


def test_detector_ignores_motion_between_repeated_frames():
    frames = make_shot_frames(make_ellipse_image(1), 20, pan=0.05)
    assert detect_boundaries([frame for frame in frames for _ in range(4)]) == []


def test_detector_finds_cut_between_black_bars():
    frames = [np.pad(frame[:, :54], [(0, 0), (53, 53), (0, 0)]) for frame in SHOT_A + SHOT_B]
    assert detect_boundaries(frames) == [60]


def test_keyframe_selector_buffers_few_frames_of_long_shot(monkeypatch):
    buffer_sizes, add_candidate = [], KeyframeSelector.add_candidate

    def add_candidate_and_record_size(selector, index, pixels):
        add_candidate(selector, index, pixels)
        buffer_sizes.append(len(selector.candidates))

    monkeypatch.setattr(KeyframeSelector, "add_candidate", add_candidate_and_record_size)
    (shot,) = extract_shots([frame[:48, :64] for frame in SHOT_A + SHOT_A[::-1]] * 20)
    assert shot.last_frame == 2399
    assert max(buffer_sizes) < 30


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 40)), min_size=1, max_size=6))
def test_detected_shots_partition_any_video(segments):
    sources = SHOT_A, SHOT_B, SHOT_C, [BLACK_FRAME] * 60, [WHITE_FRAME] * 60
    frames = [
        frame for source_index, length in segments for frame in sources[source_index][:length]
    ]
    shots = extract_shots(frames)
    assert (shots[0].first_frame, shots[-1].last_frame) == (0, len(frames) - 1)
    assert all(shot.first_frame <= shot.keyframe <= shot.last_frame for shot in shots)
    for earlier, later in pairwise(shots):
        assert (earlier.last_frame + 1, earlier.end) == (later.first_frame, later.start)


def test_shot_list_replaces_detection_and_omits_unlisted_frames():
    listed_shots = [ListedShot(100, 121, name="c"), ListedShot(5, 5), ListedShot(6, 79, name="b")]
    shots = extract_shots(SHOT_A + SHOT_B, listed_shots)
    assert [(*shot[:4], shot.name) for shot in shots] == [
        (5, 5, 0.2, 0.24, None),
        (6, 79, 0.24, 3.2, "b"),
        (100, 119, 4.0, 4.8, "c"),
    ]
    assert all(shot.first_frame <= shot.keyframe <= shot.last_frame for shot in shots)


def test_shot_list_with_rounded_times_selects_exact_frames():
    listed_shots = [ListedShot(start=0, end=0.667), ListedShot(start=0.667, end=1.33)]
    shots = extract_shots(SHOT_A, listed_shots, frame_rate=30)
    assert [(shot.first_frame, shot.last_frame) for shot in shots] == [(0, 19), (20, 39)]


def test_mostly_black_listed_shot_has_nonblack_keyframe():
    frames = [BLACK_FRAME] * 200 + SHOT_A[:10] + [BLACK_FRAME] * 200
    (shot,) = extract_shots(frames, [ListedShot(0, 409)])
    assert 200 <= shot.keyframe < 210


@pytest.mark.parametrize(
    ("listed_shots", "expected_message"),
    [
        ([], "no shots"),
        ([ListedShot(0, 62)], "ends after 60 frames"),
        ([ListedShot(0, 59), ListedShot(70, 80)], "frames 70-80"),
        ([ListedShot(start=1, end=3)], r"2\.400 s"),
        ([ListedShot(0, 30), ListedShot(30, 40)], "overlap"),
        ([ListedShot(9, 3)], "forwards"),
        ([ListedShot(start=1.001, end=1.002)], "too short"),
    ],
)
def test_read_shots_rejects_invalid_shot_list(listed_shots, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        extract_shots(SHOT_A, listed_shots)
