"""Grayscale morphological reconstruction (Vincent 1993)."""

import cv2
import numpy as np

from foveal.primitives.jit import kernel


def smooth_by_reconstruction(image: np.ndarray, element_size: int) -> np.ndarray:
    """Apply an opening by reconstruction and then a closing by reconstruction.

    This removes the bright and dark spots that cannot contain the structuring element, and
    preserves all other edges.

    Parameters
    ----------
    image : (H, W) uint8 array
        The grayscale image.
    element_size : int
        The side of the square structuring element, in pixels.

    Returns
    -------
    (H, W) uint8 array
    """
    element = np.ones((element_size, element_size), np.uint8)
    for _ in range(2):
        marker = cv2.erode(image, element)
        _reconstruct_by_dilation(marker, image)
        image = cv2.bitwise_not(marker)  # A closing is an opening of the inverted image.
    return image


@kernel
def _reconstruct_by_dilation(marker: np.ndarray, upper_bound: np.ndarray) -> None:
    """Dilate `marker` in place, without exceeding `upper_bound`."""
    # Four raster scans, alternately forward and backward, approximate iteration to convergence.
    height, width = marker.shape
    for scan in range(4):
        step = 1 if scan % 2 == 0 else -1
        first_y = 0 if step > 0 else height - 1
        for y in range(first_y, first_y + step * height, step):
            row, row_bound = marker[y], upper_bound[y]
            previous_row = marker[y if y == first_y else y - step]
            for x in range(width):
                row[x] = min(max(row[x], previous_row[x]), row_bound[x])
            running_value = np.uint8(0)
            for i in range(width):
                column = np.uint32(i if step > 0 else width - 1 - i)
                running_value = min(max(row[column], running_value), row_bound[column])
                row[column] = running_value
