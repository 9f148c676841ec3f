"""JPEG decoding with libjpeg-turbo, through simplejpeg.

JPEG is the format of nearly every collection. Pillow spends as long on the header of a small file
as on its pixels, and it hides libjpeg's warnings, which are the only evidence of corruption inside
a file. Pillow is therefore used only for the files that simplejpeg rejects.
"""

import struct
from contextlib import suppress
from io import BytesIO
from math import ceil
from typing import NamedTuple

import numpy as np
import simplejpeg

from foveal.errors import DecodeError
from foveal.media.decoded_image import DecodedImage, compute_reduction_factor, validate_image_size
from foveal.media.decoder_errors import raise_if_allocation_error, translate_allocation_errors
from foveal.media.pillow_decoder import decode_with_pillow, suppress_pillow_warnings

_MAX_MISSING_ROW_FRACTION = 1 / 3

_START_OF_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_MARKER, _START_OF_SCAN_MARKER, _APP1_MARKER, _APP2_MARKER = 0xC2, 0xDA, 0xE1, 0xE2
_END_OF_IMAGE = b"\xff\xd9"
_EXIF_ORIENTATION_TAG, _EXIF_SHORT_TYPE = 0x0112, 3
_TRUNCATED_MESSAGE = "the JPEG file is truncated"


class _JpegHeader(NamedTuple):
    width: int
    height: int
    channel_count: int
    orientation: int
    icc_profile: bytes
    is_progressive: bool
    scan_offset: int


def decode_jpeg(data: bytes, max_side_length: int | None, max_pixels: int) -> DecodedImage:
    """Decode `data`, downscaled by 1, 2, 4 or 8 to a longer side of at least `max_side_length`.

    Raise DecodeError if the image exceeds `max_pixels`, is truncated, or has lost more than a third
    of its rows to corruption.
    """
    header = _parse_header(data)
    validate_image_size(header.width, header.height, max_pixels)
    try:
        return _decode_with_simplejpeg(data, header, max_side_length)
    except ValueError as error:
        raise_if_allocation_error(error)
        has_corrupt_data = str(error).startswith("Corrupt")
    if data.find(_END_OF_IMAGE, header.scan_offset) < 0:
        # Some cameras write every pixel but omit the end marker. In a progressive file, that is
        # indistinguishable from the loss of whole scans.
        if not header.is_progressive:
            with suppress(ValueError), translate_allocation_errors():
                return _decode_with_simplejpeg(data + _END_OF_IMAGE, header, max_side_length)
        raise DecodeError(_TRUNCATED_MESSAGE)
    # Most of libjpeg's warnings do not affect the pixels, so the missing rows are counted instead.
    with suppress_pillow_warnings():
        image = decode_with_pillow(BytesIO(data), "JPEG", max_side_length, max_pixels)
    missing_fraction = _compute_missing_row_fraction(image.pixels) if has_corrupt_data else 0
    if missing_fraction > _MAX_MISSING_ROW_FRACTION:
        raise DecodeError(f"the JPEG file is corrupt: {missing_fraction:.0%} of it is missing")
    return image


def _decode_with_simplejpeg(
    data: bytes, header: _JpegHeader, max_side_length: int | None
) -> DecodedImage:
    """Decode a grayscale or RGB file. Raise ValueError for CMYK or for any libjpeg warning."""
    width, height, channel_count, orientation, icc_profile, _, _ = header
    if channel_count not in (1, 3):
        raise ValueError(f"a JPEG file with {channel_count} channels requires Pillow")
    factor = min(8, compute_reduction_factor(width, height, max_side_length))
    color_space = "RGB" if channel_count == 3 else "GRAY"
    pixels = simplejpeg.decode_jpeg(
        data, color_space, min_height=ceil(height / factor), min_width=ceil(width / factor)
    )
    if channel_count == 1:
        return DecodedImage(pixels[..., 0], "L", icc_profile, orientation, width, height)
    return DecodedImage(pixels, "RGB", icc_profile, orientation, width, height)


def _parse_header(data: bytes) -> _JpegHeader:
    """Parse the marker segments that precede the first scan (ITU-T T.81, annex B)."""
    width = height = channel_count = orientation = 0
    icc_chunks: list[bytes] = []
    is_progressive = False
    offset = data.find(b"\xff", 2)
    while 0 <= offset < len(data) - 10:
        marker = data[offset + 1]
        if marker == 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xD9:  # These have no segment.
            offset = data.find(b"\xff", offset + 1)
            continue
        start, end = offset + 4, offset + 2 + (data[offset + 2] << 8 | data[offset + 3])
        if marker == _START_OF_SCAN_MARKER:
            # Each chunk starts with its sequence number and the chunk count, one byte each.
            profile = b"".join([chunk[2:] for chunk in sorted(icc_chunks)])
            return _JpegHeader(
                width, height, channel_count, orientation, profile, is_progressive, end
            )
        if marker in _START_OF_FRAME_MARKERS and not channel_count:
            height, width, channel_count = struct.unpack_from(">HHB", data, start + 1)
            is_progressive = marker == _PROGRESSIVE_MARKER
        elif marker == _APP1_MARKER and data.startswith(b"Exif\0", start):
            orientation = orientation or _parse_exif_orientation(data[start + 6 : end])
        elif marker == _APP2_MARKER and data.startswith(b"ICC_PROFILE\0", start):
            icc_chunks.append(data[start + 12 : end])
        offset = data.find(b"\xff", end)
    raise DecodeError(_TRUNCATED_MESSAGE)


def _parse_exif_orientation(exif: bytes) -> int:
    """Return the orientation in the first EXIF directory, or 0 if it is absent or corrupt."""
    byte_order = "<" if exif.startswith(b"II") else ">"
    with suppress(struct.error):
        (start,) = struct.unpack_from(byte_order + "I", exif, 4)
        (entry_count,) = struct.unpack_from(byte_order + "H", exif, start)
        for offset in range(start + 2, start + 2 + 12 * entry_count, 12):
            tag, field_type = struct.unpack_from(byte_order + "HH", exif, offset)
            if tag == _EXIF_ORIENTATION_TAG:
                value_format = "H" if field_type == _EXIF_SHORT_TYPE else "I"
                return struct.unpack_from(byte_order + value_format, exif, offset + 8)[0]
    return 0


def _compute_missing_row_fraction(pixels: np.ndarray) -> float:
    """Return the fraction of uniformly mid-gray rows, which libjpeg outputs for unreadable data."""
    rows = pixels.reshape(len(pixels), -1)
    return float(np.mean((rows.min(axis=1) >= 127) & (rows.max(axis=1) <= 128)))
