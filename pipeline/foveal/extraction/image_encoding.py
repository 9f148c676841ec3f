"""Encoding of generated images, and their comparison with existing files."""

from io import BytesIO

import cv2
import numpy as np

from foveal import media
from foveal.errors import DecodeError, MissingExtraError

# Rounding differs between processors. A larger difference in any pixel may be a user's edit.
_MAX_PIXEL_DIFFERENCE = 2


def encode_png(gray: np.ndarray) -> bytes:
    """Encode the (H, W) uint8 image `gray` as a PNG file."""
    return cv2.imencode(".png", gray)[1].tobytes()


def encode_jpeg(rgb: np.ndarray) -> bytes:
    """Encode the (H, W, 3) uint8 image `rgb` as a JPEG file."""
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


def has_same_pixels(first_file: bytes, second_file: bytes) -> bool:
    """Return whether two image files have the same size and, up to rounding, the same pixels."""
    try:
        first, second = (
            media.images.read_image(BytesIO(data), None).rgb for data in (first_file, second_file)
        )
    except (DecodeError, MissingExtraError):
        return False
    return first.shape == second.shape and cv2.absdiff(first, second).max() <= _MAX_PIXEL_DIFFERENCE


def has_default_png_encoding(data: bytes) -> bool:
    """Return whether `data` starts as a file from `encode_png` does.

    Such a file is 8-bit grayscale, has no metadata, and uses zlib's fastest compression level.
    """
    pixel_format, second_chunk_type, zlib_flags = data[24:26], data[37:41], data[42:43]
    return pixel_format == b"\x08\x00" and second_chunk_type == b"IDAT" and zlib_flags < b"\x40"
