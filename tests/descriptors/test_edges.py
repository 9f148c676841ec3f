"""Tests of the MPEG-7 edge histogram and its block."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.descriptors.edges import compute_edge_histogram
from foveal.recipes.recipe import Recipe
from tests.recipes.in_memory import extract_features
from tests.saliency.images import make_disk_image, make_noise_image

SQRT_2 = 2**0.5
# These are the standard's coefficients for the four quadrants of a cell, one row per edge type.
EDGE_FILTERS = np.array(
    [
        [1, -1, 1, -1],
        [1, 1, -1, -1],
        [SQRT_2, 0, 0, -SQRT_2],
        [0, SQRT_2, -SQRT_2, 0],
        [2, -2, -2, 2],
    ]
)


@pytest.mark.parametrize("edge_type", range(5))
def test_edge_histogram_assigns_filter_pattern_to_its_bin(edge_type):
    pattern = 100 + 40 * np.sign(EDGE_FILTERS[edge_type]).reshape(2, 2)
    luma = np.tile(pattern, (16, 16)).astype(np.uint8)
    assert (compute_edge_histogram(luma) == np.eye(5)[edge_type]).all()


@given(st.integers(1, 220), st.integers(1, 220), st.sampled_from([1, 8, 256]))
def test_edge_histogram_matches_numpy_reference(height, width, contrast_divisor):
    luma = (make_noise_image(height, width)[..., 0].astype(int) // contrast_divisor).astype(
        np.uint8
    )
    side = max(2, 2 * int(np.sqrt(luma.size / 1100) / 2))
    edge_counts, cell_counts = np.zeros((4, 4, 5)), np.zeros((4, 4, 1))
    for top, left in side * np.argwhere(np.ones((height // side, width // side))):
        cell = luma[top : top + side, left : left + side].reshape(2, side // 2, 2, side // 2)
        responses = np.abs(EDGE_FILTERS @ cell.mean(axis=(1, 3)).ravel()).round(9)
        window = 4 * top // height, 4 * left // width
        cell_counts[window] += 1
        if responses.max() >= 11:
            edge_counts[*window, responses.argmax()] += 1
    expected = edge_counts / np.maximum(cell_counts, 1)
    np.testing.assert_allclose(compute_edge_histogram(luma), expected, rtol=1e-6)


def test_salient_edge_block_keeps_object_edges_and_suppresses_corner_edges():
    block_settings = [
        {"name": "unweighted", "descriptor": "edges"},
        {"name": "salient", "descriptor": "edges", "salient": True},
    ]
    rgb = make_disk_image()[0]
    rgb[:20, :20:3] = 0  # The stripes add edges to the top-left window.

    blocks = extract_features(Recipe(name="edges", blocks=block_settings), {}, [rgb])

    unweighted, salient = (
        blocks[name].reshape(4, 4, 5).sum(axis=2) for name in ("unweighted", "salient")
    )
    assert salient[1, 2] > 0.5 * unweighted[1, 2] > 0
    assert salient[0, 0] < 0.1 * unweighted[0, 0]
