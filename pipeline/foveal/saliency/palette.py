"""Quantization of an image to its most frequent colors (Cheng et al. 2015)."""

import cv2
import numpy as np

from foveal.saliency.maps import normalize_range
from foveal.saliency.regions.regions import Regions
from foveal.saliency.scene import Scene

COVERAGE_FRACTION = 0.95  # The retained colors account for this fraction of the pixels.
MIN_COLORS, MAX_COLORS = 10, 256
MIN_CHANNEL_RANGE = 32  # A smaller range would amplify the chroma noise of a gray image.


def quantize_colors(image: np.ndarray, level_count: int) -> np.ndarray:
    """Label each pixel with one of the most frequent bins of a uniform 3-D color histogram.

    The pixels of the rarest bins, about 5% of the image, are assigned to the nearest retained bin.

    Parameters
    ----------
    image : (H, W, 3) uint8 array
        The image, in any color space.
    level_count : int
        The number of quantization levels per channel.

    Returns
    -------
    (H, W) int array
        Consecutive labels from 0, in order of decreasing bin frequency.
    """
    levels: np.ndarray = cv2.LUT(image, (np.arange(256) * level_count // 256).astype(np.uint8))
    first, second, third = levels.transpose(2, 0, 1)
    pixel_bins = (first.astype(np.intp) * level_count + second) * level_count + third
    counts = np.bincount(pixel_bins.ravel())
    used_bins = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    color_count = np.searchsorted(counts[used_bins].cumsum(), COVERAGE_FRACTION * first.size) + 1
    bin_colors = np.array(np.unravel_index(used_bins, (level_count,) * 3), np.float32).T
    retained = bin_colors[: np.clip(color_count, MIN_COLORS, MAX_COLORS)]
    labels = np.zeros(len(counts), np.intp)
    labels[used_bins] = ((retained**2).sum(axis=1) - 2 * bin_colors @ retained.T).argmin(axis=1)
    return labels[pixel_bins]


def compute_palette(scene: Scene) -> Regions:
    """Group the pixels of `scene` by quantized RGB color. The regions need not be connected."""
    return Regions(scene, quantize_colors(scene.rgb, 12))


def quantize_lab(scene: Scene, level_count: int) -> np.ndarray:
    """Apply `quantize_colors` with `level_count` levels over the L, a and b ranges of `scene`."""
    channels = []
    for channel in cv2.split(scene.lab_uint8):
        minimum, maximum = cv2.minMaxLoc(channel)[:2]
        gain = 255 / max(maximum - minimum, MIN_CHANNEL_RANGE)
        channels.append(cv2.convertScaleAbs(channel, alpha=gain, beta=-minimum * gain))
    return quantize_colors(cv2.merge(channels), level_count)


def smooth_in_color_space(
    palette: Regions, scores: np.ndarray, neighbor_fraction: float, color_weights: np.ndarray
) -> np.ndarray:
    """Replace each color's score with a weighted mean over its nearest colors.

    Without this step, similar colors that fall into different bins can get different saliency.

    Parameters
    ----------
    palette : Regions
        The result of `compute_palette`, with N colors.
    scores : (N,) array
        The saliency of each color.
    neighbor_fraction : float
        The fraction of the colors to average over.
    color_weights : (N,) array
        The weight of each color. It multiplies a weight that decreases linearly with distance.

    Returns
    -------
    (N,) float32 array
        The smoothed scores, normalized to [0, 1].
    """
    neighbor_count = max(2, round(neighbor_fraction * palette.count))
    neighbors = np.argsort(palette.color_distances, axis=1, kind="stable")[:, :neighbor_count]
    distances = np.take_along_axis(palette.color_distances, neighbors, axis=1)
    weights = (distances.sum(axis=1, keepdims=True) - distances + 1e-6) * color_weights[neighbors]
    return normalize_range((weights * scores[neighbors]).sum(axis=1) / weights.sum(axis=1))
