"""Resampling of images and saliency maps."""

import cv2
import numpy as np


def resize_image(array: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resample an image with anti-aliasing.

    Parameters
    ----------
    array : (H, W) or (H, W, C) array
        The image or saliency map.
    height, width : int
        The output size in pixels.

    Returns
    -------
    (height, width) or (height, width, C) array
        It has the dtype of `array`, and is `array` itself if the size is unchanged.
    """
    # OpenCV's area filter is fast at a ratio of 2 and slow at non-integer ratios. Halving until
    # the ratio is below 2 and then interpolating bilinearly gives nearly the same result.
    while array.shape[0] >= 2 * height or array.shape[1] >= 2 * width:
        y_factor = 2 if array.shape[0] >= 2 * height else 1
        x_factor = 2 if array.shape[1] >= 2 * width else 1
        row_count, column_count = array.shape[0] // y_factor, array.shape[1] // x_factor
        cropped = array[: row_count * y_factor, : column_count * x_factor]
        array = cv2.resize(cropped, (column_count, row_count), interpolation=cv2.INTER_AREA)
    if array.shape[:2] == (height, width):
        return array
    return cv2.resize(array, (width, height), interpolation=cv2.INTER_LINEAR)


def downscale_image(array: np.ndarray, max_side_length: int) -> np.ndarray:
    """Downscale the image `array` so that neither side exceeds `max_side_length` pixels.

    The aspect ratio is preserved. An image that is already small enough is returned as it is.
    """
    height, width = array.shape[:2]
    scale = max_side_length / max(height, width)
    if scale >= 1:
        return array
    return resize_image(array, max(1, round(height * scale)), max(1, round(width * scale)))
