import struct
import sys
import warnings
import zlib
from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from foveal.errors import DecodeError, MissingExtraError, UnknownFormatError
from foveal.media.images import MAX_PIXELS, read_image
from foveal.primitives.resize import downscale_image
from tests.media.image_files import (
    encode_image,
    encode_tiff,
    make_exif,
    make_image_variants,
    make_smooth_image,
    make_srgb_profile,
)

RGB = make_smooth_image()
VARIANTS = make_image_variants(RGB)


def decode_image(data, max_side_length=None, max_pixels=MAX_PIXELS):
    return read_image(BytesIO(data), max_side_length, max_pixels)


def assert_pixels_close(actual, expected, max_mean_error):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() < max_mean_error


@pytest.mark.parametrize("max_side_length", [None, 48, 16])
@pytest.mark.parametrize("variant", VARIANTS)
def test_read_image_returns_displayed_pixels_for_every_variant(variant, max_side_length):
    data, expected_rgb = VARIANTS[variant]
    image = decode_image(data, max_side_length)
    assert (image.width, image.height) == (64, 48)
    assert image.rgb.dtype == np.uint8
    assert image.rgb.flags.c_contiguous
    assert image.rgb.flags.writeable
    assert_pixels_close(image.rgb, downscale_image(expected_rgb, max_side_length or 64), 4)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "format_name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "float TIFF"]
)
def test_read_image_applies_exif_orientation(format_name, orientation):
    reference = Image.open(BytesIO(encode_image(RGB, "PNG", exif=make_exif(orientation))))
    expected = np.asarray(ImageOps.exif_transpose(reference))
    if format_name == "float TIFF":
        data = encode_tiff(RGB / 255, extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)])
    else:
        save_options = {} if format_name == "TIFF" else {"quality": 90}
        exif = make_exif(orientation, byte_order=">" if orientation % 2 else "<")
        data = encode_image(RGB, format_name, exif=exif, **save_options)
    image = decode_image(data, 32)
    assert (image.height, image.width) == expected.shape[:2]
    assert_pixels_close(image.rgb, downscale_image(expected, 32), 4)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0?", make_exif(77)])
def test_read_image_ignores_corrupt_exif(format_name, exif):
    data = encode_image(RGB, format_name, exif=exif, quality=95)
    assert_pixels_close(decode_image(data).rgb, RGB, 3)


def test_read_image_leaves_pixels_with_srgb_profile_unchanged():
    data = encode_image(RGB, "PNG", icc_profile=make_srgb_profile())
    assert np.array_equal(decode_image(data).rgb, RGB)


def test_read_image_downscaling_ignores_color_of_transparent_pixels():
    rgba = np.zeros((32, 32, 4), np.uint8)
    rgba[:, ::2] = 255, 0, 0, 0
    rgba[:, 1::2] = 255
    assert (decode_image(encode_image(rgba, "PNG"), 5).rgb == 255).all()


@pytest.mark.parametrize("format_name", ["GIF", "PNG"])
def test_read_image_renders_transparent_palette_entry_as_white(format_name):
    image = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    image.putpalette([255, 0, 0, 0, 0, 255])
    data = encode_image(image, format_name, transparency=0)
    assert decode_image(data).rgb.tolist() == [[[255] * 3, [0, 0, 255]]]


@pytest.mark.parametrize("format_name", ["JPEG", "PNG"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 8), (1201, 1003)])
def test_read_image_downscales_extreme_and_odd_sizes(format_name, shape):
    rgb = make_smooth_image(*shape)
    image = decode_image(encode_image(rgb, format_name, quality=95, subsampling=0), 100)
    assert (image.height, image.width) == shape
    height, width = image.rgb.shape[:2]
    assert max(height, width) == min(100, max(shape))
    expected = Image.fromarray(rgb).resize((width, height), Image.Resampling.BOX)
    assert_pixels_close(image.rgb, np.asarray(expected), 3)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"<svg xmlns=", "SVG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "PostScript"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (bytes(500), "zeros"),
        (b"\0\0\x01\xb3\x14\0\xf0\x13", "not an image"),  # Pillow would open this MPEG video.
        (b"\0\0\0\x18ftypisom\0\0\0\0isommp41", "not an image"),
        (b"BMW service notes, 2019 to 2024", "not an image"),
        (
            encode_tiff(RGB, extratags=[(ExifTags.Base.DNGVersion, "B", 4, (1, 4, 0, 0))]),
            "raw file",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_image_reports_unknown_format_for_other_content(data, expected_message):
    with pytest.raises(UnknownFormatError, match=expected_message):
        decode_image(data)


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_image_rejects_truncated_file_unless_first_frame_is_complete(variant):
    data = VARIANTS[variant].data
    for length in np.linspace(40, len(data) - 1, 12).astype(int):
        try:
            image = decode_image(data[:length])
        except DecodeError as error:
            assert "truncated" in str(error)  # noqa: PT017
        else:
            assert length > len(data) / 3
            assert np.array_equal(image.rgb, decode_image(data).rgb)


def test_read_image_accepts_complete_but_nonconforming_jpeg():
    data = VARIANTS["jpeg"].data
    without_end_marker = data[:-2]
    with_trailing_video = data + b"\0\0\0\x18ftypmp42" + bytes(range(256))
    with_padding = data.replace(b"\xff\xdb", b"junk\xff\xff\xdb", 1)
    for modified_data in (without_end_marker, with_trailing_video, with_padding):
        assert_pixels_close(decode_image(modified_data).rgb, decode_image(data).rgb, 0.5)


def test_read_image_rejects_corrupt_jpeg_only_if_many_rows_are_missing():
    data = encode_image(make_smooth_image(320, 320), "JPEG", quality=95)
    assert decode_image(data[:-300] + b"\xff\xd9").rgb.shape == (320, 320, 3)
    with pytest.raises(DecodeError, match="% of it is missing"):
        decode_image(data[: len(data) // 2] + b"\xff\xd9", 64)
    with pytest.raises(DecodeError, match="truncated"):
        decode_image(data[: len(data) // 2].ljust(len(data), b"\0"))


def test_read_image_accepts_uniformly_mid_gray_jpeg():
    data = encode_image(np.full((32, 32, 3), 128, np.uint8), "JPEG")
    assert (decode_image(data).rgb == 128).all()


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_image_returns_pixels_or_decode_error_after_random_corruption(variant):
    rng = np.random.default_rng(1)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        for max_offset in (60, 300, None) * 5:
            data = np.frombuffer(VARIANTS[variant].data, np.uint8).copy()
            data[rng.integers(0, len(data[:max_offset]), 3)] = rng.integers(0, 256, 3)
            with suppress(DecodeError):
                rgb = decode_image(data.tobytes(), 32, max_pixels=100_000).rgb
                assert (rgb.dtype, rgb.shape[2]) == (np.uint8, 3)
    assert [str(warning.message) for warning in caught_warnings] == []


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_image_enforces_max_pixels(variant):
    data = VARIANTS[variant].data
    with pytest.raises(DecodeError, match="over the limit of 3,071 pixels; raise `max_pixels=`"):
        decode_image(data, max_pixels=64 * 48 - 1)


@pytest.mark.parametrize("variant", ["jpeg", "png", "webp", "lossless webp", "animated webp"])
def test_read_image_accepts_exactly_max_pixels(variant):
    assert decode_image(VARIANTS[variant].data, max_pixels=64 * 48).width == 64


def test_read_image_rejects_oversized_image_from_its_header():
    png = bytearray(VARIANTS["png"].data)
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    old_size, new_size = struct.pack(">BHH", 8, 48, 64), struct.pack(">BHH", 8, 60_000, 60_000)
    jpeg = VARIANTS["jpeg"].data.replace(old_size, new_size, 1)
    webp = bytearray(VARIANTS["animated webp"].data)
    webp[24:30] = (60_000 - 1).to_bytes(3, "little") * 2
    for data in (bytes(png), jpeg, bytes(webp)):
        with pytest.raises(DecodeError, match="60000×60000 is over the limit"):
            decode_image(data)


def test_read_image_counts_tiff_bands_against_max_pixels():
    data = encode_tiff(np.zeros((8, 8, 5), np.uint8), "minisblack", planarconfig="contig")
    with pytest.raises(DecodeError, match="5 bands is over the limit"):
        decode_image(data, max_pixels=64)


def test_read_image_names_missing_heic_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(MissingExtraError, match=r"HEIC requires.*\[heic\]"):
        decode_image(VARIANTS["heic"].data)


def test_read_image_propagates_io_error():
    class FailingFile(BytesIO):
        def read(self, size=-1):
            if size < 0:
                raise ConnectionResetError
            return super().read(size)

    with pytest.raises(ConnectionResetError):
        read_image(FailingFile(VARIANTS["png"].data), None)
