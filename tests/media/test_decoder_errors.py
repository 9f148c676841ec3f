"""A lack of memory or a storage failure is never reported as a corrupt file."""

import errno
import io
import subprocess
import sys
from pathlib import Path

import av
import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image

from foveal.errors import StorageUnavailableError
from foveal.media import images, sampling, video
from foveal.media.decoder_errors import translate_allocation_errors
from tests.media.clips import encode_video, make_ellipse_image, make_slideshow_video
from tests.media.image_files import (
    encode_image,
    encode_tiff,
    make_image_variants,
    make_smooth_image,
)

IMAGE_ENCODERS = {
    "png": lambda rgb: encode_image(rgb, "PNG", compress_level=1),
    "16-bit png": lambda rgb: imagecodecs.png_encode(rgb.astype(np.uint16) * 257, level=1),
    "tiff": lambda rgb: encode_image(rgb, "TIFF", compression="tiff_lzw", strip_size=2**30),
    "16-bit tiff": lambda rgb: encode_tiff(rgb.astype(np.uint16) * 257, compression="zlib"),
    "progressive jpeg": lambda rgb: encode_image(rgb, "JPEG", progressive=True),
    "cmyk jpeg": lambda rgb: encode_image(
        Image.fromarray(rgb).convert("CMYK"), "JPEG", progressive=True
    ),
    "jpeg 2000": lambda rgb: encode_image(rgb[:1000], "JPEG2000"),
    "webp": lambda rgb: encode_image(rgb, "WEBP", method=0),
    "lossless webp": lambda rgb: encode_image(rgb, "WEBP", lossless=True, method=0, quality=0),
    "avif": lambda rgb: encode_image(rgb, "AVIF", speed=10),
    "heic": lambda rgb: encode_image(rgb, "HEIF", enc_params={"preset": "ultrafast"}),
}
VIDEO_ENCODERS = {
    "h264 in mp4": lambda rgb: encode_video([rgb] * 3),
    "h264 in mpegts": lambda rgb: encode_video([rgb] * 3, "mpegts"),
    "mpeg4 in avi": lambda rgb: encode_video([rgb] * 3, "avi", "mpeg4"),
}
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA differs elsewhere")


def decode_under_memory_limits(reader_name, small_data, large_data, directory):
    """Return the outcome of decoding `large_data` under each of a series of growing limits."""
    small_path, large_path = directory / "small", directory / "large"
    small_path.write_bytes(small_data)
    large_path.write_bytes(large_data)
    script = Path(__file__).with_name("limited_decoder.py")
    command = [sys.executable, "-P", script, reader_name, small_path, large_path]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()


@requires_linux
@pytest.mark.parametrize("variant", IMAGE_ENCODERS)
def test_read_image_raises_memory_error_under_rlimit(variant, tmp_path):
    small, large = map(
        IMAGE_ENCODERS[variant], [make_smooth_image(), make_smooth_image(2000, 3000)]
    )
    *failures, last_outcome = decode_under_memory_limits("read_image", small, large, tmp_path)
    assert (set(failures), last_outcome) == ({"MemoryError"}, "decoded")


@requires_linux
@pytest.mark.parametrize("reader_name", ["read_shots", "read_frame_at", "sample_frames"])
@pytest.mark.parametrize("variant", VIDEO_ENCODERS)
def test_video_readers_raise_memory_error_under_rlimit(variant, reader_name, tmp_path):
    small, large = map(
        VIDEO_ENCODERS[variant], [make_smooth_image(), make_smooth_image(2000, 3000)]
    )
    *failures, last_outcome = decode_under_memory_limits(reader_name, small, large, tmp_path)
    assert (set(failures), last_outcome) == ({"MemoryError"}, "decoded")


@requires_linux
def test_read_image_raises_decode_error_for_corrupt_file_under_high_rlimit(tmp_path):
    data = encode_image(make_smooth_image(), "WEBP")
    outcomes = decode_under_memory_limits("read_image", data, data[:100], tmp_path)
    assert outcomes[-1] == "DecodeError"


@pytest.mark.parametrize(
    "error",
    [
        av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        cv2.error("std::bad_alloc"),
        RuntimeError("can't start new thread"),
        ImportError("libavif.so: failed to map segment from shared object"),
    ],
)
def test_translate_allocation_errors_raises_builtin_memory_error(error):
    with pytest.raises(MemoryError) as raised, translate_allocation_errors():
        raise error
    assert raised.type is MemoryError


def test_translate_allocation_errors_recognizes_opencv_allocation_failure():
    with pytest.raises(MemoryError), translate_allocation_errors():
        cv2.resize(np.zeros((1, 1)), (2**28, 2**28))


class FailingFile(io.BytesIO):
    """An in-memory file whose `read` raises `error` only on call `failing_call_number`."""

    def __init__(self, data, failing_call_number, error):
        super().__init__(data)
        self.call_count, self._failing_call_number, self._error = 0, failing_call_number, error

    def read(self, size=-1):
        self.call_count += 1
        if self.call_count == self._failing_call_number:
            raise self._error
        return super().read(size)


def assert_propagates_from_every_read(read_file, data, error):
    """Assert that `read_file` raises the type of `error` if any one `read` call raises it."""
    counting_file = FailingFile(data, None, error)
    read_file(counting_file)
    assert counting_file.call_count > 0
    for failing_call_number in range(1, counting_file.call_count + 1):
        with pytest.raises(type(error), match=str(error)) as raised:
            read_file(FailingFile(data, failing_call_number, error))
        assert raised.value is error or raised.type is MemoryError


def test_read_image_propagates_storage_error_from_unbuffered_file(monkeypatch):
    monkeypatch.setattr(images, "_MAX_BUFFERED_FILE_BYTES", 0)
    error = StorageUnavailableError("out of memory on the server")
    for data, _ in make_image_variants(make_smooth_image()).values():
        assert_propagates_from_every_read(lambda file: images.read_image(file, None), data, error)


@pytest.mark.parametrize("error", [StorageUnavailableError("timeout"), MemoryError("no buffer")])
def test_read_image_propagates_error_from_exif_parser(error, monkeypatch):
    def raise_error(image):
        raise error

    data = encode_image(make_smooth_image(), "PNG")
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.getexif", raise_error)
    with pytest.raises(type(error), match=str(error)):
        images.read_image(io.BytesIO(data), None)


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize("error", [StorageUnavailableError("timeout"), MemoryError("no buffer")])
def test_video_readers_propagate_error_from_file(format, error):
    data = make_slideshow_video([make_ellipse_image(1), make_ellipse_image(2)], format=format)
    for read_file in (
        lambda file: list(video.read_shots(file, 64)),
        lambda file: video.read_frame_at(file, 1.5, 64),
        lambda file: list(sampling.sample_frames(file, 2, 64)),
    ):
        assert_propagates_from_every_read(read_file, data, error)
