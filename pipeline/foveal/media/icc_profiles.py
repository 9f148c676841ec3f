"""Conversion from an image's ICC profile or color mode to sRGB."""

from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms

from foveal.media.decoded_image import LAB_SIGN_BITS
from foveal.media.decoder_errors import raise_if_out_of_memory

_SRGB_PROFILE = ImageCms.createProfile("sRGB")


def convert_to_srgb(pixels: np.ndarray, mode: str, icc_profile: bytes | None) -> np.ndarray:
    """Convert pixels to sRGB.

    Parameters
    ----------
    pixels : ndarray of uint8, shape (H, W) or (H, W, C)
        The pixels of a `DecodedImage`.
    mode : {"L", "RGB", "CMYK", "LAB"}
        The Pillow mode of `pixels`.
    icc_profile : bytes or None
        Without a valid profile, gray and RGB pixels are assumed to be sRGB, as in image viewers.

    Returns
    -------
    ndarray of uint8, shape (H, W) or (H, W, 3)
        Gray or RGB pixels in sRGB.
    """
    transform = _build_transform(icc_profile, mode) if icc_profile or mode == "LAB" else None
    if transform is None and mode in ("L", "RGB"):
        return pixels
    image = _make_pillow_image(pixels ^ LAB_SIGN_BITS if mode == "LAB" else pixels, mode)
    return np.array(transform.apply(image) if transform else image.convert("RGB"))


@lru_cache(maxsize=32)
def _build_transform(icc_profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if `icc_profile` is corrupt or equivalent to sRGB."""
    try:
        source = ImageCms.createProfile("LAB") if mode == "LAB" else BytesIO(icc_profile or b"")
        transform = ImageCms.buildTransform(source, _SRGB_PROFILE, mode, "RGB")
    except ImageCms.PyCMSError as error:
        raise_if_out_of_memory(error)
        return None
    return None if mode == "RGB" and _is_identity(transform) else transform


def _is_identity(transform: ImageCms.ImageCmsTransform) -> bool:
    # Hundreds of different profiles describe sRGB, so the test is the effect on a grid of colors.
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    colors = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3)
    converted = np.asarray(transform.apply(_make_pillow_image(colors, "RGB")), dtype=int)
    return bool(np.abs(converted - colors).max() <= 2)


def _make_pillow_image(pixels: np.ndarray, mode: str) -> Image.Image:
    return Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())
