"""Resizing of images to a common pixel count, and saliency-weighted pooling of features."""

import cv2
import numpy as np

from foveal.primitives.resize import resize_image

_MAX_ASPECT_RATIO = 4


def resize_to_area(rgb: np.ndarray, pixel_count: int, multiple: int) -> np.ndarray:
    """Resize an image to a given number of pixels, keeping its aspect ratio up to 4:1.

    Parameters
    ----------
    rgb : (height, width, 3) array
        The image. If it is more elongated than 4:1, it is compressed to that ratio.
    pixel_count : int
        The approximate number of pixels of the result.
    multiple : int
        The height and the width of the result are rounded to multiples of this number.

    Returns
    -------
    (new_height, new_width, 3) array
    """
    aspect_ratio = min(max(rgb.shape[0] / rgb.shape[1], 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO)
    height = multiple * max(1, round((pixel_count * aspect_ratio) ** 0.5 / multiple))
    width = multiple * max(1, round((pixel_count * (1 / aspect_ratio)) ** 0.5 / multiple))
    return resize_image(rgb, height, width)


def compute_pooling_weights(saliency: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Compute the foreground weight and the background weight of each cell of a grid.

    The foreground weight of a cell with saliency S is f = min(1, S / (2 mean S)), and its
    background weight is (1 − f)². A blank map gives f = 0.5 for every cell.

    Parameters
    ----------
    saliency : 2-D float32 array
        A saliency map of any resolution, in [0, 1].
    row_count, column_count : int
        The shape of the grid.

    Returns
    -------
    (2, row_count * column_count) float32 array
        The foreground weights in row 0 and the background weights in row 1, in [0, 1].
    """
    cell_saliency = resize_image(saliency, row_count, column_count).ravel() + np.float32(1e-4)
    weights = np.empty((2, len(cell_saliency)), np.float32)
    np.minimum(cell_saliency * (0.5 / cv2.mean(cell_saliency)[0]), 1, out=weights[0])
    np.square(1 - weights[0], out=weights[1])
    return weights


def pool_features(feature_map: np.ndarray, saliency: np.ndarray, area: str) -> np.ndarray:
    """Average a feature map with the weights of `compute_pooling_weights`.

    Parameters
    ----------
    feature_map : (channel_count, row_count, column_count) float32 array
        The features of each cell.
    saliency : 2-D float32 array
        A saliency map of any resolution, in [0, 1].
    area : {"foreground", "background"}
        The weights to use.

    Returns
    -------
    (channel_count,) float32 array
    """
    foreground, background = compute_pooling_weights(saliency, *feature_map.shape[1:])
    weights = background if area == "background" else foreground
    return feature_map.reshape(len(feature_map), -1) @ (weights / weights.sum())
