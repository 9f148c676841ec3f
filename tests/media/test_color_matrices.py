"""Color conversion of video frames. The integer codes are those of ITU-T H.273."""

import io
from itertools import product

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc

from foveal.media.frame_converter import FrameConverter
from foveal.media.frame_history import FrameHistory
from foveal.media.sampling import sample_frames
from foveal.media.video import read_frame_at, read_shots
from tests.media.clips import make_ellipse_image, make_slideshow_video

ALL_MATRICES = range(18)
RED, GREEN, BLUE = 200, 60, 40
# These are the weights of red and blue in luma.
BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)


def make_uniform_frame(yuv, matrix, is_full_range, size=(64, 48), bit_depth=8):
    """Return a planar frame in which every pixel has the samples `yuv`."""
    frame = av.VideoFrame(*size, "yuv420p" if bit_depth == 8 else f"yuv420p{bit_depth}le")
    dtype = np.dtype("u1" if bit_depth == 8 else "<u2")
    for plane, sample in zip(frame.planes, yuv, strict=True):
        plane.update(np.full(plane.buffer_size // dtype.itemsize, round(sample), dtype).tobytes())
    frame.colorspace = matrix
    frame.color_range = ColorRange.JPEG if is_full_range else ColorRange.MPEG
    return frame


def compute_ycbcr(luma_weights, is_full_range):
    red_weight, blue_weight = luma_weights
    luma = red_weight * RED + (1 - red_weight - blue_weight) * GREEN + blue_weight * BLUE
    chroma = np.array([(BLUE - luma) / (1 - blue_weight), (RED - luma) / (1 - red_weight)]) / 2
    if is_full_range:
        return [luma, *128 + chroma]
    return [16 + luma * 219 / 255, *128 + chroma * 224 / 255]


def assert_converts_to_test_color(frame):
    rgb = FrameConverter(1, 16).convert_frame(frame)
    np.testing.assert_allclose(rgb[4, 4], (RED, GREEN, BLUE), atol=3)


@pytest.mark.parametrize(
    ("size", "matrix", "is_full_range", "luma_weights"),
    [
        ((64, 48), 1, False, BT709),
        ((64, 48), 1, True, BT709),
        ((64, 48), 9, False, BT2020),
        ((64, 48), 10, False, BT2020),
        ((64, 48), 2, False, BT601),
        ((64, 48), 3, False, BT601),
        ((1280, 720), 2, False, BT709),
        ((1280, 720), 3, False, BT709),
        ((1280, 720), 6, True, BT601),
    ],
)
def test_convert_frame_applies_matrix_and_range(size, matrix, is_full_range, luma_weights):
    yuv = compute_ycbcr(luma_weights, is_full_range)
    assert_converts_to_test_color(make_uniform_frame(yuv, matrix, is_full_range, size))


@pytest.mark.parametrize(
    ("primaries", "luma_weights"),
    [
        (ColorPrimaries.BT709, BT709),
        (ColorPrimaries.BT470M, BT601),
        (ColorPrimaries.BT2020, BT2020),
    ],
)
def test_convert_frame_derives_matrix_from_primaries(primaries, luma_weights):
    frame = make_uniform_frame(compute_ycbcr(luma_weights, False), 12, is_full_range=False)
    frame.color_primaries = primaries
    assert_converts_to_test_color(frame)


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "bit_depth", "rgb_bit_depth"), [(8, 8, 8), (8, 10, 10), (16, 10, 8), (17, 9, 8)]
)
def test_convert_frame_inverts_ycgco(matrix, bit_depth, rgb_bit_depth, is_full_range):
    rgb = np.array([RED, GREEN, BLUE])
    red, green, blue = (rgb if is_full_range else 16 + rgb * 219 / 255) * 2 ** (rgb_bit_depth - 8)
    luma = green / 2 + (red + blue) / 4
    chroma = np.array([green - (red + blue) / 2, red - blue]) / (2 if matrix == 8 else 1)
    yuv = [luma, *2 ** (bit_depth - 1) + chroma]
    assert_converts_to_test_color(
        make_uniform_frame(yuv, matrix, is_full_range, bit_depth=bit_depth)
    )


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p10le", "nv12", "gbrp", "gray"])
def test_frame_conversion_accepts_every_color_tag(pixel_format):
    tags = [
        *product(ALL_MATRICES, [0, 1, 2], [ColorPrimaries.UNSPECIFIED], [ColorTrc.UNSPECIFIED]),
        *product([1, 8, 12], [1], [0, 3, *ColorPrimaries], [ColorTrc.UNSPECIFIED]),
        *product([1, 8, 14], [1], [ColorPrimaries.UNSPECIFIED], [0, 3, *ColorTrc]),
    ]
    history, converter = FrameHistory(), FrameConverter(1, None)
    frame = av.VideoFrame.from_ndarray(make_ellipse_image(0, 48, 64)).reformat(format=pixel_format)
    for tag in tags:
        frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc = tag
        history.append_frame(frame)
        assert converter.convert_frame(frame).shape == (48, 64, 3)
    assert history.frame_count == len(tags)


@pytest.mark.parametrize("matrix", ALL_MATRICES)
def test_video_with_any_color_matrix_is_decoded(matrix):
    # The matrix is set in the container only, because encoders reject some of the codes.
    data = bytearray(
        make_slideshow_video(
            [make_ellipse_image(1), make_ellipse_image(2)],
            10,
            format="matroska",
            codec="ffv1",
            configure_stream=set_bt709_matrix,
        )
    )
    data[data.index(b"\x55\xb1\x81\x01") + 3] = matrix  # This is the MatrixCoefficients element.
    assert [shot.first_frame for shot in read_shots(io.BytesIO(data), 64)] == [0, 10]
    assert read_frame_at(io.BytesIO(data), 0.5, 80).shape == (48, 80, 3)
    assert len(list(sample_frames(io.BytesIO(data), 1, 80))) == 1


def set_bt709_matrix(stream):
    stream.codec_context.colorspace = 1
