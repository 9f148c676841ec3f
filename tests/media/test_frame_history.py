import av
import cv2
import numpy as np
import pytest

from foveal.media.frame_history import HEIGHT, LUMA_SIZE, WIDTH, FrameHistory
from foveal.media.thumbnail_metrics import (
    compute_color_change,
    compute_dissolve_score,
    compute_similarity,
)
from tests.media.clips import make_ellipse_image


def make_history(*images):
    history = FrameHistory()
    for rgb in images:
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb))
        history.append_frame(frame.reformat(format="yuv420p"))
    return history


@pytest.mark.parametrize("size", [(640, 360), (333, 217), (40, 24)])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj422p", "yuv444p12le", "nv12", "bgr24"])
def test_thumbnail_matches_downscaled_luma_for_any_pixel_format(size, pixel_format):
    rgb = cv2.resize(
        cv2.GaussianBlur(make_ellipse_image(0), (0, 0), 4), size, interpolation=cv2.INTER_AREA
    )
    color_range = "JPEG" if pixel_format.startswith("yuvj") else None
    frame = av.VideoFrame.from_ndarray(rgb)
    history = FrameHistory()
    history.append_frame(frame.reformat(format=pixel_format, dst_color_range=color_range))
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    gray = cv2.resize(gray, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    expected_luma = 16 + gray.ravel() * (219 / 255)
    assert np.abs(history.get_thumbnail(0)[:LUMA_SIZE] - expected_luma).mean() < 2.5
    assert history.get_histogram(0).sum() == pytest.approx(1)


def test_similarity_is_invariant_to_translation_and_lighting():
    panorama = make_ellipse_image(1, 144, 300)
    history = make_history(
        panorama[:, :256], panorama[:, 20:276], panorama[:, :256] // 2, make_ellipse_image(2)
    )
    original, shifted, dimmed, unrelated = map(history.get_thumbnail, range(4))
    assert compute_similarity(original, original) == pytest.approx(1, abs=0.03)
    assert compute_similarity(original, shifted) > 0.8
    assert compute_similarity(original, dimmed) > 0.8
    assert compute_similarity(original, unrelated) < 0.4


def test_dissolve_score_is_one_for_blend_and_near_zero_for_motion():
    panorama = make_ellipse_image(1, 144, 320)
    left, right = panorama[:, :256], panorama[:, 64:]
    history = make_history(left, right, left // 2 + right // 2, panorama[:, 32:288])
    first, last, blended, shifted = map(history.get_thumbnail, range(4))
    assert compute_dissolve_score(first, blended, last) == pytest.approx(1, abs=0.1)
    assert abs(compute_dissolve_score(first, shifted, last)) < 0.3


def test_color_change_is_fraction_of_recolored_pixels():
    red = np.full((144, 256, 3), (200, 0, 0), np.uint8)
    quarter_blue = red.copy()
    quarter_blue[:, :64] = 0, 0, 200
    history = make_history(red, quarter_blue, quarter_blue[:, ::-1])
    all_red, blue_on_left, blue_on_right = map(history.get_histogram, range(3))
    assert compute_color_change(all_red, blue_on_left) == pytest.approx(0.25, abs=0.04)
    assert compute_color_change(blue_on_left, blue_on_right) < 0.04
