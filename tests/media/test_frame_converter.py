import io
from fractions import Fraction

import numpy as np
import pytest

from foveal.media.black_bars import crop_black_bars
from foveal.media.tone_mapping import HLG_TRANSFER, PQ_TRANSFER
from foveal.media.video import read_shots
from tests.media.clips import encode_video, make_ellipse_image

IMAGE = make_ellipse_image(1, 96, 160)


def read_single_shot(image, max_side_length=None, **encoder_options):
    """Encode three frames of `image` as a video, and return its only shot."""
    (shot,) = read_shots(io.BytesIO(encode_video([image] * 3, **encoder_options)), max_side_length)
    assert shot.rgb.flags.c_contiguous
    assert shot.rgb.dtype == np.uint8
    return shot


def add_black_bars(image, bar_height, bar_width=0):
    return np.pad(image, [(bar_height, bar_height), (bar_width, bar_width), (0, 0)])


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_keyframe_is_upright_for_all_eight_orientations(quarter_turns, is_mirrored):
    def set_orientation(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)

    shot = read_single_shot(IMAGE, configure_stream=set_orientation)
    expected = np.rot90(IMAGE, quarter_turns)[:, :: -1 if is_mirrored else 1]
    assert (shot.height, shot.width) == expected.shape[:2]
    assert np.abs(shot.rgb.astype(int) - expected).mean() < 10


def test_keyframe_applies_pixel_aspect_ratio_before_rotation_and_downscaling():
    def set_geometry(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    shot = read_single_shot(IMAGE, 120, configure_stream=set_geometry)
    assert (shot.width, shot.height, shot.rgb.shape) == (96, 240, (120, 48, 3))


@pytest.mark.parametrize(("transfer", "white_signal"), [(PQ_TRANSFER, 0.58), (HLG_TRANSFER, 0.75)])
def test_keyframe_of_hdr_video_is_tone_mapped(transfer, white_signal):
    def set_transfer(stream):
        stream.codec_context.color_trc = transfer

    # In both transfer functions, a signal of 0.38 is a gray card: 26 nits, where white is 203.
    signals = np.repeat([0.1, 0.38, white_signal, 1.0], 32)
    image = np.broadcast_to(np.rint(255 * signals)[:, None], (32, 128, 3)).astype(np.uint8)
    shot = read_single_shot(image, configure_stream=set_transfer, pixel_format="yuv420p10le")
    gray_level, white_level, peak_level = shot.rgb[16, [-80, -48, -16], 1]
    assert gray_level == pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=5)
    assert 235 < white_level < peak_level == 255


@pytest.mark.parametrize(("bar_height", "bar_width"), [(16, 0), (0, 32), (16, 32)])
def test_black_bars_are_cropped_from_keyframe_but_included_in_size(bar_height, bar_width):
    shot = read_single_shot(add_black_bars(IMAGE, bar_height, bar_width))
    np.testing.assert_allclose(shot.rgb.shape, IMAGE.shape, atol=2)
    assert (shot.height, shot.width) == (96 + 2 * bar_height, 160 + 2 * bar_width)


def test_crop_black_bars_keeps_dark_content():
    black_sky = IMAGE.copy()
    black_sky[:40] = 0
    rows, columns = np.ogrid[-48:48, -80:80]
    disk_on_black = np.where((np.hypot(rows, columns) < 30)[..., None], IMAGE, 0)
    for image in (black_sky, disk_on_black, np.zeros_like(IMAGE), np.zeros((1, 1, 3), np.uint8)):
        assert crop_black_bars(image).shape == image.shape


def test_crop_black_bars_infers_edge_next_to_dark_content_from_opposite_bar():
    image = add_black_bars(IMAGE, 10)
    image[:30], image[30:50, 20:] = 0, 0
    assert crop_black_bars(image).shape == IMAGE.shape


def test_crop_black_bars_keeps_subtitles_in_bottom_bar():
    image = add_black_bars(IMAGE, 20)
    image[-12:-6, 60:100] = 255
    np.testing.assert_array_equal(crop_black_bars(image), image[20:-6])
