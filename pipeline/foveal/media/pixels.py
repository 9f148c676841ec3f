"""Conversion of samples of any numeric type, with or without alpha, to opaque 8-bit pixels."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from foveal.errors import InvalidInputError
from foveal.media.decoder_errors import translate_allocation_errors
from foveal.primitives.batching import make_batch_slices

# Cameras store 10-bit or 12-bit samples in 16 bits without declaring it, so the white level is
# inferred from the samples.
_COMMON_WHITE_LEVELS = (1, 255, 1023, 4095, 65535)
# Filters leave floating-point samples slightly outside their nominal range.
_MAX_FLOAT_OVERSHOOT_FRACTION = 0.25
_SAMPLE_BATCH_SIZE = 2**18


@translate_allocation_errors()
def convert_to_rgb(array: ArrayLike) -> np.ndarray:
    """Convert an image array to 8-bit RGB, compositing any transparency on white.

    Parameters
    ----------
    array : array_like of shape (H, W) or (H, W, C)
        Boolean, integer or floating-point samples. For C from 1 to 4, the channels are gray, gray
        and alpha, RGB, or RGBA. The value range is inferred as in `scale_to_uint8`.

    Returns
    -------
    ndarray of uint8, shape (H, W, 3)
        A C-contiguous array.

    Raises
    ------
    InvalidInputError
        If `array` is empty or has another shape or type.
    """
    samples = np.asarray(array)
    has_channel_axis = samples.ndim == 3 and samples.shape[2] <= 4
    if not (samples.ndim == 2 or has_channel_axis) or samples.size == 0:
        raise InvalidInputError(
            f"an image must have shape (H, W) or (H, W, 1 to 4), got {samples.shape}"
        )
    if samples.dtype.kind not in "buif":
        raise InvalidInputError(f"an image must have a real or Boolean dtype, got {samples.dtype}")
    return expand_to_rgb(composite_on_white(samples))


def expand_to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Return (H, W) gray or (H, W, 3) RGB `pixels` as a C-contiguous (H, W, 3) array."""
    if pixels.ndim == 2:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return np.ascontiguousarray(pixels)


def composite_on_white(samples: np.ndarray, is_premultiplied: bool = False) -> np.ndarray:
    """Scale samples to uint8 and composite them on a white background.

    Parameters
    ----------
    samples : ndarray of shape (H, W) or (H, W, C)
        If C is 2 or 4, the last channel is alpha.
    is_premultiplied : bool
        Whether the color channels are already multiplied by alpha.

    Returns
    -------
    ndarray of uint8
        The shape is (H, W) for gray samples and (H, W, 3) for color samples.
    """
    channel_count = samples.shape[2] if samples.ndim == 3 else 1
    if channel_count == 3:
        return scale_to_uint8(samples)
    if channel_count == 1:
        return scale_to_uint8(samples.reshape(samples.shape[:2]))
    color = scale_to_uint8(samples[..., 0] if channel_count == 2 else samples[..., :3])
    alpha = scale_to_uint8(samples[..., -1])
    if channel_count == 4:
        alpha = expand_to_rgb(alpha)
    if not is_premultiplied:
        color = cv2.multiply(color, alpha, scale=1 / 255)
    return cv2.add(color, ~alpha)  # The white background contributes 255 − alpha.


def scale_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Scale `samples` linearly from their inferred range to uint8. NaN becomes 0.

    The range runs from 0 to the smallest common white level that contains the samples. If there
    is none, it runs from their minimum to their maximum. A uint8 array is returned unchanged.
    """
    if samples.dtype == np.uint8:
        return samples
    black_level, white_level = _infer_sample_range(samples)
    gain = 255 / (white_level - black_level)
    scaled = np.empty(samples.shape, np.uint8)
    # Converting in batches keeps the float64 copy small.
    for rows in make_batch_slices(len(samples), max(1, _SAMPLE_BATCH_SIZE // samples[0].size)):
        batch = (samples[rows].astype(np.float64) - black_level) * gain
        scaled[rows] = np.rint(np.fmin(np.fmax(batch, 0), 255))
    return scaled


def _infer_sample_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the black level and the white level of `samples`."""
    minimum, maximum = float(samples.min()), float(samples.max())
    if not np.isfinite([minimum, maximum]).all():
        finite_samples = samples[np.isfinite(samples)]
        return _infer_sample_range(finite_samples) if finite_samples.size else (0, 1)
    overshoot = _MAX_FLOAT_OVERSHOOT_FRACTION if samples.dtype.kind == "f" else 0
    dtype_maximum = np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1
    for white_level in sorted({*_COMMON_WHITE_LEVELS, dtype_maximum}):
        is_within = -overshoot * white_level <= minimum and maximum <= (1 + overshoot) * white_level
        if is_within and (white_level == 1 or maximum > white_level / 16):
            return 0, white_level
    return (minimum, maximum) if minimum < maximum else (minimum - 1, maximum + 1)
