"""The result type of the image decoders, and the size rules that they share."""

from typing import NamedTuple

import numpy as np

from foveal.errors import DecodeError

# Files store the a and b channels of Lab as signed bytes. XOR with these bits moves zero to 128,
# so that the channels can be averaged as unsigned values.
LAB_SIGN_BITS = np.array([0, 128, 128], np.uint8)


class DecodedImage(NamedTuple):
    """An opaque 8-bit image, possibly downscaled, before color conversion and orientation.

    Attributes
    ----------
    pixels : ndarray of uint8, shape (H, W) or (H, W, C)
        The pixels in the file's stored color space and orientation.
    color_mode : {"L", "RGB", "CMYK", "LAB"}
        The Pillow mode of `pixels`.
    icc_profile : bytes or None
        The embedded ICC profile.
    orientation : int
        The EXIF orientation. Values outside 2 to 8 leave the image unchanged.
    width, height : int
        The size before downscaling.
    """

    pixels: np.ndarray
    color_mode: str
    icc_profile: bytes | None
    orientation: int
    width: int
    height: int


def validate_image_size(width: int, height: int, max_pixels: int) -> None:
    """Raise DecodeError if `width` × `height` exceeds `max_pixels`. Call this before decoding."""
    if width * height > max_pixels:
        raise make_pixel_limit_error(f"an image of {width}×{height}", max_pixels)


def make_pixel_limit_error(subject: str, max_pixels: int) -> DecodeError:
    """Return the error for an image, described by `subject`, that exceeds `max_pixels`."""
    return DecodeError(
        f"{subject} is over the limit of {max_pixels:,} pixels; raise `max_pixels=` to read it"
    )


def compute_reduction_factor(width: int, height: int, max_side_length: int | None) -> int:
    """Return the largest power of two that reduces an image to no less than `max_side_length`.

    The result is 1 if `max_side_length` is None or exceeds both `width` and `height`.
    """
    if max_side_length is None:
        return 1
    return 1 << max(0, (max(width, height) // max_side_length).bit_length() - 1)
