"""Alignment of two thumbnails: a search over a grid of windows, then Lucas-Kanade refinement.

The result is the window of the outer thumbnail that the inner thumbnail shows. The module
`resampling` defines windows.
"""

from functools import cache
from itertools import product

import numpy as np

from foveal.duplicates import resampling
from foveal.primitives.jit import kernel

# These are the heights and widths of the searched windows; refinement finds the shapes in between.
# A side above 1 matches a crop that keeps a uniform background which the outer signature trimmed.
_WINDOW_SHAPES = (
    *((side, side) for side in (1, 0.9, 0.8, 0.7)),
    *((1, 0.85), (1, 0.7), (1.15, 0.85), (1.2, 1)),
    *((0.85, 1), (0.7, 1), (0.85, 1.15), (1, 1.2)),
)
_WINDOW_STRIDE = 0.05
_SAMPLES_PER_ROW = 8
_MAX_REFINEMENT_STEPS = 6
_CONVERGENCE_THRESHOLD = 3e-3
_REFINEMENT_BLUR_VARIANCE = 1.1  # The unit is square pixels of the inner thumbnail.


def search_windows(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the window of each thumbnail that correlates most with the other thumbnail of its pair.

    Parameters
    ----------
    first, second : (n, side, side) uint8 array
        The pairs of thumbnails.

    Returns
    -------
    correlations : (2n, 2) float32 array
        The highest normalized cross-correlation, in [-1, 1]. The outer thumbnail is `first` in the
        first n rows and `second` in the others. Column 0 is unmirrored and column 1 is mirrored.
    windows : (2n, 2, 4) array
        The window that has each of those correlations.
    """
    side = first.shape[1]
    windows, sample_indices = _build_window_grid(side)
    # The thumbnails are on the last axis, so that the innermost loops are long and vectorized.
    pixels = np.concatenate([first, second]).transpose(1, 2, 0).astype(np.float32, order="C")
    blur_matrices = (resampling.build_blur_matrix(side, sigma) for sigma in (1.4, 5.0))
    fine, coarse = (blur @ (blur @ pixels).reshape(side, -1) for blur in blur_matrices)
    # The band-pass filter removes gradients that unrelated images share, such as sky above ground.
    outer = (fine - coarse).reshape(side * side, -1)
    inner = np.roll(outer[sample_indices[0]], len(first), axis=1)
    inner -= inner.mean(axis=0)
    inner /= np.sqrt(np.square(inner).sum(axis=0) + 1)
    correlations = np.empty((2, len(windows), outer.shape[1]), np.float32)
    _correlate_windows(outer, inner, sample_indices, correlations)
    selected_windows = windows[correlations.argmax(axis=1).T]
    selected_windows[:, 1, 3] *= -1
    return correlations.max(axis=1).T, selected_windows


def refine_windows(
    outer: np.ndarray, inner: np.ndarray, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refine the position and size of windows by Gauss-Newton steps.

    This is the inverse compositional form of the method of Lucas and Kanade, with additional terms
    for gain and offset.

    Parameters
    ----------
    outer, inner : (n, side, side) float32 array
        The pairs of thumbnails.
    windows : (n, 4) array
        The initial estimate of the window of `outer` that `inner` shows.

    Returns
    -------
    correlations : (n,) array
        The normalized cross-correlation of each pair before its last step, in [-1, 1].
    windows : (n, 4) array
        The refined windows.
    """
    pair_count, side = inner.shape[:2]
    # The border is excluded, because its blur depends on pixels that only the outer image has.
    coordinates = resampling.compute_pixel_centers(side)[2:-2:2]
    jacobians = _compute_jacobians(inner, coordinates.astype(np.float32))
    hessians = (jacobians @ jacobians.swapaxes(1, 2)).astype(np.float64)
    inverse_hessians = np.linalg.inv(hessians + np.eye(6) * (1e-4 * hessians + 1e-3))
    correlations, windows, active_indices = (
        np.zeros(pair_count),
        windows.copy(),
        np.arange(pair_count),
    )
    for _ in range(_MAX_REFINEMENT_STEPS):
        variances = _REFINEMENT_BLUR_VARIANCE * windows[active_indices, 2:] ** 2
        samples = resampling.sample_windows(
            outer[active_indices], windows[active_indices], coordinates, variances
        )
        samples = samples.reshape(-1, len(coordinates) ** 2, 1)
        samples -= samples.mean(axis=1, keepdims=True)
        products = jacobians[active_indices] @ samples
        # Row 4 of a Jacobian, the gain term, is the inner thumbnail minus its mean.
        energies = np.square(samples).sum(axis=(1, 2)) * hessians[active_indices, 4, 4]
        correlations[active_indices] = products[:, 4, 0] / np.sqrt(energies + 1)
        parameters = (inverse_hessians[active_indices] @ products)[..., 0]
        steps = np.clip(parameters[:, :4] / np.maximum(parameters[:, 4:5], 0.1), -0.1, 0.1)
        windows[active_indices, 2:] /= 1 + steps[:, 2:]
        windows[active_indices, :2] -= steps[:, :2] * windows[active_indices, 2:]
        active_indices = active_indices[np.abs(steps).max(axis=1) > _CONVERGENCE_THRESHOLD]
        if not len(active_indices):
            break
    return correlations, windows


def _compute_jacobians(thumbnails: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return the (n, 6, m²) derivatives of n blurred `thumbnails` on a grid of m `coordinates`.

    The six parameters are the shifts in y and x, the scales in y and x, the gain and the offset.
    """
    blurred = resampling.blur_thumbnails(thumbnails, _REFINEMENT_BLUR_VARIANCE**0.5)
    half_side, values = blurred.shape[1] / 2, blurred[:, 2:-2:2, 2:-2:2]
    gradient_y = (blurred[:, 3:-1:2, 2:-2:2] - blurred[:, 1:-3:2, 2:-2:2]) * half_side
    gradient_x = (blurred[:, 2:-2:2, 3:-1:2] - blurred[:, 2:-2:2, 1:-3:2]) * half_side
    gain = values - values.mean(axis=(1, 2), keepdims=True)
    scale_y, scale_x = gradient_y * coordinates[:, None], gradient_x * coordinates
    derivatives = [gradient_y, gradient_x, scale_y, scale_x, gain, np.ones_like(gain)]
    return np.stack(derivatives, axis=1).reshape(len(blurred), 6, len(coordinates) ** 2)


@cache
def _build_window_grid(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the searched windows, the full one first, and the flat indices of their samples."""

    def list_centers(length: float) -> np.ndarray:
        return np.linspace(length - 1, 1 - length, round(abs(1 - length) / _WINDOW_STRIDE) + 1) / 2

    windows = np.array(
        [(y, x, *shape) for shape in _WINDOW_SHAPES for y, x in product(*map(list_centers, shape))]
    )
    points = resampling.map_coordinates(windows, resampling.compute_pixel_centers(_SAMPLES_PER_ROW))
    pixels = ((points + 0.5) * side).clip(0, side - 1).astype(np.uint32)
    sample_indices = pixels[:, 0, :, None] * side + pixels[:, 1, None, :]
    return windows, sample_indices.reshape(len(windows), -1)


@kernel
def _correlate_windows(
    outer: np.ndarray, inner: np.ndarray, sample_indices: np.ndarray, correlations: np.ndarray
) -> None:
    """Fill the (2, windows, pairs) `correlations`, unmirrored and then mirrored.

    `outer` has the shape (pixels, pairs). `inner` has the shape (samples, pairs), and its columns
    have zero mean and unit norm. `sample_indices` has the shape (windows, samples).
    """
    sample_count, pair_count = inner.shape
    for window in range(len(sample_indices)):
        sums, square_sums = np.zeros(pair_count, np.float32), np.zeros(pair_count, np.float32)
        unmirrored, mirrored = np.zeros(pair_count, np.float32), np.zeros(pair_count, np.float32)
        for i in range(sample_count):
            # The row length is a power of two, so the XOR reverses the sample's column.
            pixel, mirrored_index = sample_indices[window, i], np.uint64(i ^ (_SAMPLES_PER_ROW - 1))
            for pair in range(pair_count):
                value = outer[pixel, pair]
                sums[pair] += value
                square_sums[pair] += value * value
                unmirrored[pair] += value * inner[i, pair]
                mirrored[pair] += value * inner[mirrored_index, pair]
        for pair in range(pair_count):
            squared_norm = square_sums[pair] - sums[pair] * sums[pair] / np.float32(sample_count)
            norm = np.sqrt(max(squared_norm, np.float32(1)))
            correlations[0, window, pair] = unmirrored[pair] / norm
            correlations[1, window, pair] = mirrored[pair] / norm
