"""Blurring and resampling of batches of square thumbnails, as products of small matrices.

A window is a rectangle in a thumbnail, given as (center y, center x, height, width). The unit is
the side of the thumbnail and the origin is its center, so (0, 0, 1, 1) is the whole thumbnail. A
negative width mirrors the window horizontally.
"""

from functools import cache

import numpy as np

from foveal.primitives.jit import kernel

_FULL_WINDOW = np.array([0.0, 0.0, 1.0, 1.0])
# These are the variances, in square pixels, of the blur that a cubic B-spline adds and of the blur
# that a stored thumbnail already has.
_SPLINE_VARIANCE = 1 / 3
_THUMBNAIL_VARIANCE = 0.2


def compute_pixel_centers(pixel_count: int) -> np.ndarray:
    """Return the centers of `pixel_count` equal pixels that span the range from -0.5 to 0.5."""
    return (np.arange(pixel_count) + 0.5) / pixel_count - 0.5


def map_coordinates(windows: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Map m `coordinates` within each of n `windows` to the thumbnail's y and x, as (n, 2, m)."""
    return windows[:, :2, None] + windows[:, 2:, None] * coordinates


@cache
def build_blur_matrix(side: int, sigma: float) -> np.ndarray:
    """Return the (side, side) float32 matrix that blurs columns by a Gaussian of `sigma` pixels."""
    weights = np.exp(-0.5 * (np.subtract.outer(range(side), range(side)) / sigma) ** 2)
    weights[weights < 1e-4] = 0  # Arithmetic on subnormal numbers is slow.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def blur_thumbnails(thumbnails: np.ndarray, sigma: float) -> np.ndarray:
    """Blur (n, side, side) `thumbnails` by a Gaussian with a standard deviation of `sigma`."""
    weights = build_blur_matrix(thumbnails.shape[1], sigma)
    return weights @ thumbnails @ weights.T.copy()


def sample_windows(
    thumbnails: np.ndarray, windows: np.ndarray, coordinates: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Sample one window of each thumbnail on a square grid, with a cubic B-spline.

    Parameters
    ----------
    thumbnails : (n, side, side) array
        The values to sample. Points beyond the border take the value of the border.
    windows : (n, 4) array
        The window of each thumbnail.
    coordinates : (m,) array
        The coordinates of the grid along both axes of a window, from -0.5 to 0.5.
    variances : (n, 2) array
        The total vertical and horizontal blur of the result, in square pixels of the thumbnail.
        It includes the blur of the thumbnail and of the spline, and exceeds that by at most 2/3.

    Returns
    -------
    (n, m, m) float32 array
        The samples.
    """
    thumbnail_count, side = thumbnails.shape[:2]
    weights = np.zeros((2, thumbnail_count, side, len(coordinates)), np.float32)
    points = (map_coordinates(windows, coordinates) + 0.5) * side - 0.5
    # The filter (w, 1 - 2w, w) has a variance of 2w.
    edge_weights = np.clip((variances - _THUMBNAIL_VARIANCE - _SPLINE_VARIANCE) / 2, 0, 1 / 3)
    _fill_spline_weights(np.ascontiguousarray(points), np.ascontiguousarray(edge_weights), weights)
    return weights[0].swapaxes(1, 2) @ thumbnails.astype(np.float32, copy=False) @ weights[1]


def resample_pairs(
    outer: np.ndarray, inner: np.ndarray, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Resample pairs of thumbnails to a common grid, and blur the sharper one to match the other.

    Parameters
    ----------
    outer, inner : (n, side, side) array
        The pairs of thumbnails.
    windows : (n, 4) array
        The window of each `outer` thumbnail that the `inner` thumbnail shows.

    Returns
    -------
    outer_samples, inner_samples : (n, side, side) float32 array
        The windows of `outer`, and the whole of `inner`.
    """
    squared_scales = np.clip(windows[:, 2:] ** 2, 0.1, 10)
    centers = compute_pixel_centers(outer.shape[1])
    full_windows = np.broadcast_to(_FULL_WINDOW, windows.shape)
    min_variance = _SPLINE_VARIANCE + _THUMBNAIL_VARIANCE
    return (
        sample_windows(outer, windows, centers, min_variance * np.maximum(squared_scales, 1)),
        sample_windows(inner, full_windows, centers, min_variance / np.minimum(squared_scales, 1)),
    )


def compute_overlap_mask(windows: np.ndarray, side: int) -> np.ndarray:
    """Return the (n, side, side) mask of the pixels of n `windows` that are in the thumbnail."""
    axis_mask = np.abs(map_coordinates(windows, compute_pixel_centers(side))) < 0.5
    return axis_mask[:, 0, :, None] & axis_mask[:, 1, None, :]


@kernel
def _fill_spline_weights(points: np.ndarray, edge_weights: np.ndarray, weights: np.ndarray) -> None:
    """Add the six filter taps of each of the (n, 2, m) `points` to the (2, n, side, m) `weights`.

    The filter is a cubic B-spline, whose blur does not depend on the subpixel offset, convolved
    with (w, 1 - 2w, w), where w is from the (n, 2) `edge_weights`.
    """
    last_pixel = weights.shape[2] - 1
    spline = np.zeros(8)  # The four taps of the spline are padded with two zeros on each side.
    for i in range(len(points)):
        for axis in range(2):
            edge_weight = edge_weights[i, axis]
            for j in range(points.shape[2]):
                point = min(max(points[i, axis, j], 0.0), last_pixel)
                fraction = point - int(point)
                complement = 1 - fraction
                spline[2], spline[5] = complement**3 / 6, fraction**3 / 6
                spline[3] = 2 / 3 - fraction * fraction + 3 * spline[5]
                spline[4] = 2 / 3 - complement * complement + 3 * spline[2]
                for tap in range(6):
                    pixel = np.uint64(min(max(int(point) + tap - 2, 0), last_pixel))
                    edges = edge_weight * (spline[tap] + spline[tap + 2])
                    weights[axis, i, pixel, j] += edges + (1 - 2 * edge_weight) * spline[tap + 1]
