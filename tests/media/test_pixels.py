import numpy as np
import pytest

from foveal.errors import InvalidInputError
from foveal.media.pixels import convert_to_rgb


@pytest.mark.parametrize(
    ("samples", "dtype", "expected"),
    [
        ([0, 3, 9], "uint8", [0, 3, 9]),
        ([False, True], "bool", [0, 255]),
        ([0, 100, 200], "int64", [0, 100, 200]),
        ([0, 512, 1023], "uint16", [0, 128, 255]),
        ([0, 1024, 2048], "uint16", [0, 64, 128]),
        ([0, 32768], ">u2", [0, 128]),
        ([0, 32767], "int16", [0, 255]),
        ([-1000, 0, 3000], "int16", [0, 64, 255]),
        ([0, 0.25, 0.5], "float16", [0, 64, 128]),
        ([-0.05, 0.5, 1.1], "float32", [0, 128, 255]),
        ([0, 100, 200], "float64", [0, 100, 200]),
        ([0, 1, 4], "float32", [0, 64, 255]),
        ([-1, 0, 1], "float32", [0, 128, 255]),
        ([np.nan, 0.5, np.inf], "float32", [0, 128, 255]),
        ([np.nan], "float32", [0]),
    ],
)
def test_convert_to_rgb_scales_samples_from_inferred_range(samples, dtype, expected):
    rgb = convert_to_rgb(np.array([samples], dtype))
    assert rgb.dtype == np.uint8
    assert rgb.tolist() == [[[level] * 3 for level in expected]]


def test_convert_to_rgb_composites_transparency_on_white():
    rgba = np.array([[[200, 0, 0, 0], [200, 0, 0, 255], [0, 0, 0, 51]]], np.uint8)
    expected = [[[255, 255, 255], [200, 0, 0], [204, 204, 204]]]
    assert convert_to_rgb(rgba).tolist() == convert_to_rgb(rgba / 255).tolist() == expected
    assert convert_to_rgb(rgba[..., 2:])[0, :, 0].tolist() == [255, 0, 204]


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (1, 4), (3, 5)])
def test_convert_to_rgb_returns_contiguous_array_for_strided_view(shape, channel_count):
    rgb = convert_to_rgb(np.full((*shape, channel_count), 255, np.uint8)[::-1, ::-1])
    assert rgb.flags.c_contiguous
    assert np.array_equal(rgb, np.full((*shape, 3), 255))


@pytest.mark.parametrize(
    "array",
    [np.zeros(5), np.zeros((3, 8, 8)), np.zeros((0, 4, 3)), np.zeros((2, 2), complex), [["a"]]],
)
def test_convert_to_rgb_rejects_invalid_shape_or_dtype(array):
    with pytest.raises(InvalidInputError, match="an image must have"):
        convert_to_rgb(array)
