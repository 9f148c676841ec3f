"""Saliency from the minimum barrier distance to the image border, MB+ (Zhang et al. 2015)."""

from functools import lru_cache

import cv2
import numpy as np

from foveal.primitives.jit import kernel
from foveal.saliency.frame import inside_frame
from foveal.saliency.maps import normalize_range
from foveal.saliency.morphology import smooth_by_reconstruction
from foveal.saliency.scene import Scene

MAX_SIDE_PIXELS = 80
BAND_FRACTION = 0.1  # Each border band covers this fraction of the image's height or width.
VARIANCE_OFFSET = 20  # This is added to each color variance of a band before whitening.
# The structuring element's side is this fraction of the longer side, times √(mean saliency).
ELEMENT_FRACTION = 0.2
SIGMOID_SLOPE = 10


@inside_frame(MAX_SIDE_PIXELS)
def detect(scene: Scene) -> np.ndarray:
    """Apply the paper's extended method to `scene`, at a longer side of 80 instead of 300.

    Downscaling replaces the paper's median filter. In addition, each pixel receives the mean
    saliency of its color, which restores object parts that have a low barrier to the border.
    """
    center_prior = _get_center_prior(*scene.shape)
    barrier_map = normalize_range(compute_barrier_distance(scene.lab_uint8))
    saliency = (barrier_map + _compute_border_contrast(scene.rgb)) * center_prior
    color_means = _average_by_color(scene.rgb.reshape(-1, 3), saliency.ravel()).reshape(scene.shape)
    levels = cv2.convertScaleAbs(normalize_range(saliency + color_means * center_prior), alpha=255)
    element_size = int(ELEMENT_FRACTION * max(scene.shape) * (cv2.mean(levels)[0] / 255) ** 0.5)
    # The structuring element must have an odd size.
    return _enhance_contrast(smooth_by_reconstruction(levels, max(3, element_size | 1)))


def compute_barrier_distance(image: np.ndarray) -> np.ndarray:
    """Approximate each pixel's minimum barrier distance to the image border.

    The barrier of a path is its maximum value minus its minimum value. Three raster scans give a
    close upper bound on the smallest barrier over all paths.

    Parameters
    ----------
    image : (H, W, C) uint8 array
        The image. Each channel is processed independently.

    Returns
    -------
    (H, W) float32 array
        The sum of the distances over the channels.
    """
    path_maxima, path_minima = image.copy(), image.copy()
    path_maxima[1:-1, 1:-1], path_minima[1:-1, 1:-1] = 255, 0
    _run_raster_scans(image, path_maxima, path_minima)
    barriers = (path_maxima - path_minima).astype(np.float32)
    return cv2.transform(barriers, np.ones((1, image.shape[2])))


@kernel
def _run_raster_scans(image: np.ndarray, path_maxima: np.ndarray, path_minima: np.ndarray) -> None:
    """Update the extrema of each pixel's lowest-barrier path, scanning in alternate directions."""
    height, width, channel_count = image.shape
    row_length = width * channel_count
    for scan in range(3):
        step = 1 if scan % 2 == 0 else -1
        for row_index in range(1, height - 1):
            y = row_index if step > 0 else height - 1 - row_index
            row, high, low = image[y].ravel(), path_maxima[y].ravel(), path_minima[y].ravel()
            last_high, last_low = path_maxima[y - step].ravel(), path_minima[y - step].ravel()
            # Extend the paths from the previous row, and then from the previous column.
            for x in range(row_length):
                high[x], low[x] = _relax_path(high[x], low[x], last_high[x], last_low[x], row[x])
            for offset in range(channel_count, row_length - channel_count):
                i = np.uint32(offset if step > 0 else row_length - 1 - offset)
                j = np.uint32(i - step * channel_count)
                high[i], low[i] = _relax_path(high[i], low[i], high[j], low[j], row[i])


@kernel
def _relax_path(high: int, low: int, new_high: int, new_low: int, value: int) -> tuple[int, int]:
    """Extend a neighbor's path by `value`, and return its extrema if it has the lower barrier.

    `high` and `low` are the extrema of the current path, and `new_high` and `new_low` are those of
    the neighbor's path.
    """
    new_high, new_low = max(new_high, value), min(new_low, value)
    is_lower = np.uint8(new_high - new_low) < np.uint8(high - low)
    return new_high if is_lower else high, new_low if is_lower else low


def _compute_border_contrast(rgb: np.ndarray) -> np.ndarray:
    """Sum each pixel's whitened color distances from the four border bands, except the largest."""
    y_size, x_size = (max(1, round(BAND_FRACTION * side)) for side in rgb.shape[:2])
    planes = np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32)
    bands = planes[:, :y_size], planes[:, -y_size:], planes[:, :, :x_size], planes[:, :, -x_size:]
    means, covariances = np.empty((4, 3), np.float32), np.empty((4, 3, 3), np.float32)
    for band, mean, covariance in zip(bands, means, covariances, strict=True):
        _compute_moments(band.reshape(3, -1).copy(), mean, covariance)
    variances, axes = np.linalg.eigh(covariances)
    distances = np.empty((4, *rgb.shape[:2]), np.float32)
    whitening = axes / np.sqrt(variances + VARIANCE_OFFSET)[:, None]
    _compute_whitened_distances(planes.reshape(3, -1), means, whitening, distances.reshape(4, -1))
    distances /= distances.max(axis=(1, 2), keepdims=True) + 1e-3
    return normalize_range(distances.sum(axis=0) - distances.max(axis=0))


@kernel
def _compute_moments(planes: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> None:
    """Fill `mean` and `covariance` from the (3, pixel count) color samples `planes`."""
    pixel_count = planes.shape[1]
    for i in range(3):
        total = np.float32(0)
        for pixel in range(pixel_count):
            total += planes[i, pixel]
        mean[i] = np.float64(total) / pixel_count
        for j in range(i + 1):
            total = np.float32(0)
            for pixel in range(pixel_count):
                total += (planes[i, pixel] - mean[i]) * (planes[j, pixel] - mean[j])
            covariance[i, j] = covariance[j, i] = total / pixel_count


@kernel
def _compute_whitened_distances(
    planes: np.ndarray, means: np.ndarray, whitening: np.ndarray, distances: np.ndarray
) -> None:
    """Fill `distances` with each pixel's L1 distance from each band's mean, after whitening."""
    for band in range(4):
        mean, axes, band_distances = means[band], whitening[band], distances[band]
        for pixel in range(len(band_distances)):
            red, green = planes[0, pixel] - mean[0], planes[1, pixel] - mean[1]
            blue, total = planes[2, pixel] - mean[2], np.float32(0)
            for axis in range(3):
                total += abs(red * axes[0, axis] + green * axes[1, axis] + blue * axes[2, axis])
            band_distances[pixel] = total


@kernel
def _average_by_color(rgb: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each pixel, the mean of `values` over the pixels with its 15-bit color."""
    bins, means = np.empty(len(rgb), np.uint16), np.empty(len(rgb), np.float32)
    sums = np.zeros((1 << 15, 2), np.float32)  # The second column is the pixel count.
    for pixel in range(len(rgb)):
        bins[pixel] = rgb[pixel, 0] >> 3 << 10 | rgb[pixel, 1] >> 3 << 5 | rgb[pixel, 2] >> 3
        sums[bins[pixel], 0] += values[pixel]
        sums[bins[pixel], 1] += np.float32(1)
    for pixel in range(len(rgb)):
        means[pixel] = sums[bins[pixel], 0] / sums[bins[pixel], 1]
    return means


@lru_cache(maxsize=16)
def _get_center_prior(height: int, width: int) -> np.ndarray:
    radii = np.hypot(np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width))
    return 1 - normalize_range(radii)


def _enhance_contrast(levels: np.ndarray) -> np.ndarray:
    """Apply a sigmoid centered between the means of the normalized levels above and below 0.5."""
    saliency = normalize_range(levels)
    bright_mask = (saliency > 0.5).view(np.uint8)
    midpoint = (cv2.mean(saliency, bright_mask)[0] + cv2.mean(saliency, 1 - bright_mask)[0]) / 2
    return normalize_range(np.tanh(SIGMOID_SLOPE / 2 * (saliency - midpoint)))
