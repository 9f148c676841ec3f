"""Color moments and saliency-aware color moments (Redi and Merialdo 2011)."""

import numpy as np

from foveal.primitives.jit import kernel


def compute_color_moments(rgb: np.ndarray, grid_size: int = 5) -> np.ndarray:
    """Compute the mean, standard deviation and skewness of each channel in each window of a grid.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
        The image. Its levels are scaled to [0, 1].
    grid_size : int
        The number of windows along each side.

    Returns
    -------
    (grid_size, grid_size, 3, 3) float32 array
        The axes are row, column, channel and moment. Skewness is the signed cube root of the third
        central moment.
    """
    moments = np.empty((grid_size, grid_size, 3, 3), np.float32)
    scanlines = rgb.reshape(len(rgb), -1).view()
    # Some decoders return read-only arrays. Making every input read-only lets Numba compile once.
    scanlines.flags.writeable = False
    _compute_window_moments(scanlines, moments)
    return moments


def compute_informativeness(saliency: np.ndarray, grid_size: int = 5) -> np.ndarray:
    """Compute the informativeness γ of each window of a grid, which is its mean saliency.

    Parameters
    ----------
    saliency : 2-D float32 array
        A saliency map of any resolution.
    grid_size : int
        The number of windows along each side.

    Returns
    -------
    (grid_size, grid_size) float32 array
    """
    informativeness = np.empty((grid_size, grid_size), np.float32)
    _compute_window_means(np.ascontiguousarray(saliency), informativeness)
    return informativeness


def weight_color_means(moments: np.ndarray, informativeness: np.ndarray) -> np.ndarray:
    """Multiply the color means of each window by its informativeness (equation 2 of the paper).

    Parameters
    ----------
    moments : (..., grid_size, grid_size, 3, 3) float32 array
        The result of `compute_color_moments`.
    informativeness : (..., grid_size, grid_size) float32 array
        The result of `compute_informativeness`.

    Returns
    -------
    float32 array
        A copy of `moments` in which only the means are changed.
    """
    weighted = moments.copy()
    weighted[..., 0] *= informativeness[..., None]
    return weighted


@kernel
def _get_window_bounds(window_index: int, grid_size: int, length: int) -> tuple[int, int]:
    """Return the start and stop of a window. Windows overlap if `length` is below `grid_size`."""
    start = window_index * length // grid_size
    return start, max(start + 1, (window_index + 1) * length // grid_size)


@kernel
def _compute_window_moments(scanlines: np.ndarray, moments: np.ndarray) -> None:
    """Fill `moments` from `scanlines`, the image reshaped to (height, 3 * width)."""
    grid_size, (height, scanline_length) = len(moments), scanlines.shape
    # Summing each column first keeps the inner loop contiguous. The sums are exact integers.
    column_sums = np.empty((3, scanline_length))
    level_sums, square_sums, cube_sums = column_sums[0], column_sums[1], column_sums[2]
    for row in range(grid_size):
        top, bottom = _get_window_bounds(row, grid_size, height)
        column_sums[:] = 0
        for y in range(top, bottom):
            scanline = scanlines[y]
            for x in range(scanline_length):
                level = np.float64(np.int32(scanline[x]))
                level_sums[x] += level
                square_sums[x] += level * level
                cube_sums[x] += level * level * level
        for column in range(grid_size):
            left, right = _get_window_bounds(column, grid_size, scanline_length // 3)
            pixel_count = float((bottom - top) * (right - left))
            for channel in range(3):
                level_sum = square_sum = cube_sum = 0.0
                for x in range(3 * left + channel, 3 * right, 3):
                    level_sum += level_sums[x]
                    square_sum += square_sums[x]
                    cube_sum += cube_sums[x]
                mean = level_sum / pixel_count
                variance = max(square_sum / pixel_count - mean * mean, 0.0)
                third_moment = cube_sum / pixel_count - mean * (3 * variance + mean * mean)
                moments[row, column, channel, 0] = mean / 255
                moments[row, column, channel, 1] = np.sqrt(variance) / 255
                moments[row, column, channel, 2] = np.cbrt(third_moment) / 255


@kernel
def _compute_window_means(saliency: np.ndarray, means: np.ndarray) -> None:
    grid_size, (height, width) = len(means), saliency.shape
    column_sums = np.empty(width, np.float32)
    for row in range(grid_size):
        top, bottom = _get_window_bounds(row, grid_size, height)
        column_sums[:] = 0
        for y in range(top, bottom):
            scanline = saliency[y]
            for x in range(width):
                column_sums[x] += scanline[x]
        for column in range(grid_size):
            left, right = _get_window_bounds(column, grid_size, width)
            total = 0.0
            for x in range(left, right):
                total += column_sums[x]
            means[row, column] = total / ((bottom - top) * (right - left))
