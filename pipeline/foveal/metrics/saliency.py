"""Metrics of saliency maps against ground-truth masks, by the convention of Borji et al. 2015.

Precision and recall are averaged over the images first, and the F-measure (β² = 0.3) is computed
from the averages. An empty prediction has precision 1. Toolkits that average the F-measure of each
image report slightly lower values.
"""

from collections.abc import Iterable

import numpy as np

from foveal.errors import InvalidInputError

_BETA_SQUARED = 0.3
_LEVELS = np.arange(256)


def compute_level_histograms(saliency_map: np.ndarray, object_mask: np.ndarray) -> np.ndarray:
    """Compute the histograms of a saliency map outside and inside the ground-truth object.

    Parameters
    ----------
    saliency_map : ndarray of uint8, shape (height, width)
        The map. It is stretched to the range [0, 255] first, unless it is constant.
    object_mask : ndarray of bool, shape (height, width)
        True for the pixels of the salient object.

    Returns
    -------
    ndarray of int64, shape (2, 256)
        The number of pixels at each level: row 0 for the background, row 1 for the object.
    """
    if saliency_map.shape != object_mask.shape:
        raise InvalidInputError(
            f"the saliency map has shape {saliency_map.shape} but its mask has shape "
            f"{object_mask.shape}; resize one to match the other"
        )
    min_level, max_level = int(saliency_map.min()), int(saliency_map.max())
    level_table = _LEVELS
    if max_level > min_level:
        level_table = np.rint((_LEVELS - min_level) * 255 / (max_level - min_level)).astype(int)
    bin_indices = level_table[saliency_map] + np.where(object_mask, 256, 0)
    return np.bincount(bin_indices.ravel(), minlength=512).reshape(2, 256)


def compute_saliency_metrics(histograms: Iterable[np.ndarray]) -> dict[str, float]:
    """Compute the F-measures and the mean absolute error of a set of saliency maps.

    Parameters
    ----------
    histograms : iterable of ndarray, each of shape (2, 256)
        The result of `compute_level_histograms` for each image.

    Returns
    -------
    dict
        `max_f` is the maximum F-measure over thresholds common to all images. `adaptive_f` is the
        F-measure when each map is thresholded at twice its mean, or at 255 if that is lower. `mae`
        is the mean absolute error. All are in [0, 1].
    """
    counts = np.array(list(histograms), np.float64)
    if not len(counts):
        raise InvalidInputError("there are no maps to score; provide at least one image and mask")
    # Column t counts the pixels with a level of at least t, so column 0 counts all pixels.
    cumulative_counts = counts[:, :, ::-1].cumsum(axis=2)[:, :, ::-1]
    true_positive_counts, predicted_counts = cumulative_counts[:, 1], cumulative_counts.sum(axis=1)
    precisions = np.ones_like(predicted_counts)
    np.divide(true_positive_counts, predicted_counts, out=precisions, where=predicted_counts > 0)
    recalls = true_positive_counts / np.maximum(true_positive_counts[:, :1], 1)
    pixel_counts = predicted_counts[:, 0]
    adaptive_thresholds = np.ceil(2 * (counts.sum(axis=1) @ _LEVELS) / pixel_counts)
    adaptive_indices = np.arange(len(counts)), np.clip(adaptive_thresholds, 1, 255).astype(int)
    absolute_error_sums = counts[:, 0] @ _LEVELS + counts[:, 1] @ _LEVELS[::-1]
    adaptive_f = _compute_f_measure(precisions[adaptive_indices], recalls[adaptive_indices])
    return {
        "max_f": float(_compute_f_measure(precisions, recalls).max()),
        "adaptive_f": float(adaptive_f),
        "mae": float(np.mean(absolute_error_sums / (255 * pixel_counts))),
    }


def _compute_f_measure(precisions: np.ndarray, recalls: np.ndarray) -> np.ndarray:
    """Return the F-measure of the means of `precisions` and `recalls` over the images (axis 0)."""
    precision, recall = precisions.mean(axis=0), recalls.mean(axis=0)
    denominator = np.maximum(_BETA_SQUARED * precision + recall, 1e-12)
    return (1 + _BETA_SQUARED) * precision * recall / denominator
