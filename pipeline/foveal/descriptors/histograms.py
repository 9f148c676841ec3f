"""Histograms of an 8-bit channel over the foreground, the background or the whole image."""

import numpy as np

from foveal.primitives.jit import kernel
from foveal.primitives.lbp import compute_lbp_codes

# These are the weights of the background counts and the foreground counts in each area.
_AREA_WEIGHTS = {"whole": (1, 1), "background": (1, 0), "foreground": (0, 1)}


def extract_channel(hsv_planes: tuple[np.ndarray, ...], channel_name: str) -> np.ndarray:
    """Return the "hue" or "saturation" plane of `hsv_planes`, or the "lbp" codes of its value."""
    hue, saturation, value = hsv_planes
    if channel_name == "lbp":
        return compute_lbp_codes(value)
    return hue if channel_name == "hue" else saturation


def count_levels(channel: np.ndarray, foreground_mask: np.ndarray) -> np.ndarray:
    """Count the pixels of each level in the background and in the foreground.

    Parameters
    ----------
    channel : (height, width) uint8 array
        The level of each pixel.
    foreground_mask : (height, width) bool array
        True for the pixels of the foreground.

    Returns
    -------
    (2, 256) int32 array
        The counts of the background in row 0 and those of the foreground in row 1.
    """
    counts = np.zeros((2, 256), np.int32)
    _accumulate_counts(channel.ravel(), foreground_mask.ravel().view(np.uint8), counts)
    return counts


def compute_area_histogram(counts: np.ndarray, area: str, bin_count: int) -> np.ndarray:
    """Compute the normalized histogram of one area of an image.

    Parameters
    ----------
    counts : (2, level_count) int32 array
        The background and foreground counts, from `count_levels` or `words.count_words`.
    area : {"whole", "foreground", "background"}
        The area to count. If it is empty, the whole image is counted instead.
    bin_count : int
        The number of equal-width bins.

    Returns
    -------
    (bin_count,) float32 array
        Fractions that sum to 1. They are uniform if every count is zero.
    """
    histogram = np.zeros(bin_count, np.float32)
    _fill_histogram(counts, _AREA_WEIGHTS[area], histogram)
    return histogram


@kernel
def _accumulate_counts(levels: np.ndarray, row_indices: np.ndarray, counts: np.ndarray) -> None:
    for pixel in range(len(levels)):
        counts[row_indices[pixel], levels[pixel]] += 1


@kernel
def _fill_histogram(counts: np.ndarray, weights: tuple[int, int], histogram: np.ndarray) -> None:
    level_count, bin_count = counts.shape[1], len(histogram)
    background_total, foreground_total = counts[0].sum(), counts[1].sum()
    total = weights[0] * background_total + weights[1] * foreground_total
    if total == 0:
        weights, total = (1, 1), background_total + foreground_total
    if total == 0:
        histogram[:] = 1 / bin_count
        return
    for level in range(level_count):
        count = weights[0] * counts[0, level] + weights[1] * counts[1, level]
        histogram[level * bin_count // level_count] += count / total
