"""Decoding of an image file to the upright sRGB pixels that an image viewer displays."""

from io import SEEK_END, BytesIO
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

from foveal import media
from foveal.media.decoded_image import DecodedImage
from foveal.media.decoder_errors import translate_allocation_errors, translate_image_errors
from foveal.media.icc_profiles import convert_to_srgb
from foveal.media.image_formats import HEADER_BYTES, identify_image_format
from foveal.media.jpeg_decoder import decode_jpeg
from foveal.media.pillow_decoder import decode_with_pillow, suppress_pillow_warnings
from foveal.media.pixels import expand_to_rgb
from foveal.primitives.resize import downscale_image

MAX_PIXELS = 250_000_000

_MAX_BUFFERED_FILE_BYTES = 128 * 2**20

# Each EXIF orientation is undone by an optional transposition and then an optional `cv2.flip`.
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_FLIP_CODE_BY_ORIENTATION = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


class UprightImage(NamedTuple):
    """Upright (H, W, 3) uint8 sRGB pixels, and the upright size before downscaling."""

    rgb: np.ndarray
    width: int
    height: int


@translate_allocation_errors()
def read_image(
    file: BinaryIO, max_side_length: int | None, max_pixels: int = MAX_PIXELS
) -> UprightImage:
    """Decode the first frame of an image file, and apply its ICC profile and orientation.

    Parameters
    ----------
    file : binary file
        A seekable file. Its content determines the format.
    max_side_length : int or None
        The image is downscaled so that neither side exceeds this. None keeps the full size.
    max_pixels : int
        The largest accepted product of width and height.

    Returns
    -------
    UprightImage
        The `rgb` array is C-contiguous and writable. Transparency is composited on white.

    Raises
    ------
    UnknownFormatError
        If the content is in no supported image format.
    DecodeError
        If the file is corrupt or truncated, or exceeds `max_pixels`.
    MissingExtraError
        If the format requires an optional dependency that is not installed.
    MemoryError
        If there is not enough memory to decode the file.
    """
    file.seek(0)
    format_name = identify_image_format(file.read(HEADER_BYTES))
    image = _decode_image(file, format_name, max_side_length, max_pixels)
    pixels = (
        image.pixels if max_side_length is None else downscale_image(image.pixels, max_side_length)
    )
    pixels = convert_to_srgb(pixels, image.color_mode, image.icc_profile)
    width, height = image.width, image.height
    if image.orientation in _TRANSPOSED_ORIENTATIONS:
        pixels, width, height = cv2.transpose(pixels), height, width
    if image.orientation in _FLIP_CODE_BY_ORIENTATION:
        pixels = cv2.flip(pixels, _FLIP_CODE_BY_ORIENTATION[image.orientation])
    return UprightImage(expand_to_rgb(pixels), width, height)


def _decode_image(
    file: BinaryIO, format_name: str, max_side_length: int | None, max_pixels: int
) -> DecodedImage:
    # The file is buffered before decoding, so that an I/O error is not reported as corruption.
    # From a larger file, such as a multi-page TIFF, the decoder reads only the part it needs.
    if format_name == "JPEG" or file.seek(0, SEEK_END) <= _MAX_BUFFERED_FILE_BYTES:
        file.seek(0)
        file = BytesIO(file.read())
    with translate_image_errors(format_name):
        if format_name == "JPEG":
            return decode_jpeg(file.read(), max_side_length, max_pixels)
        with suppress_pillow_warnings():
            # `high_bit_depth` is loaded on first use, because tifffile is slow to import.
            if format_name == "PNG":
                return media.high_bit_depth.decode_png(file, max_side_length, max_pixels)
            if format_name == "TIFF":
                return media.high_bit_depth.decode_tiff(file, max_side_length, max_pixels)
            return decode_with_pillow(file, format_name, max_side_length, max_pixels)
