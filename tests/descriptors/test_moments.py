"""Tests of color moments and their saliency weighting."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foveal.descriptors.moments import (
    compute_color_moments,
    compute_informativeness,
    weight_color_means,
)

SIDE_LENGTHS = st.integers(1, 60)


def make_window_slice(window_index, grid_size, length):
    """Return the extent of a window along one axis. It covers at least one pixel."""
    start = window_index * length // grid_size
    return slice(start, max(start + 1, (window_index + 1) * length // grid_size))


def split_into_windows(array, grid_size):
    """Yield the windows of `array` in row-major order."""
    for row, column in np.ndindex(grid_size, grid_size):
        rows = make_window_slice(row, grid_size, array.shape[0])
        columns = make_window_slice(column, grid_size, array.shape[1])
        yield array[rows, columns]


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.integers(1, 7))
def test_color_moments_match_numpy_reference(height, width, grid_size):
    # The uniform values are cubed so that their skewness is nonzero.
    rgb = (np.random.default_rng(height).random((height, width, 3)) ** 3 * 255).astype(np.uint8)
    expected = []
    for window in split_into_windows(rgb / 255, grid_size):
        pixels = window.reshape(-1, 3)
        skewness = np.cbrt(((pixels - pixels.mean(axis=0)) ** 3).mean(axis=0))
        expected.append(np.transpose([pixels.mean(axis=0), pixels.std(axis=0), skewness]))
    actual = compute_color_moments(rgb, grid_size).reshape(-1, 3, 3)
    np.testing.assert_allclose(actual, expected, atol=2e-5)


@given(SIDE_LENGTHS, SIDE_LENGTHS)
def test_informativeness_is_window_mean_and_weights_only_color_means(height, width):
    saliency = np.random.default_rng(width).random((height, width), np.float32)
    informativeness = compute_informativeness(saliency)
    expected = [window.mean() for window in split_into_windows(saliency, 5)]
    np.testing.assert_allclose(informativeness.ravel(), expected, atol=1e-5)

    weighted = weight_color_means(np.ones((5, 5, 3, 3), np.float32), informativeness)
    assert (weighted[..., 0] == informativeness[..., None]).all()
    assert (weighted[..., 1:] == 1).all()
