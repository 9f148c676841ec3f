import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.duplicates import grouping


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1))
def test_assign_representatives_assigns_only_direct_neighbors(pairs):
    edges = np.array(pairs)
    order = grouping.rank_representatives(edges, color_mask=np.ones(12, bool))
    representatives = grouping.assign_representatives(edges, order)
    assert (representatives[representatives] == representatives).all()
    for node, representative in enumerate(representatives):
        is_neighbor = (node, representative) in pairs or (representative, node) in pairs
        assert node == representative or is_neighbor


def test_rank_representatives_prevents_a_gray_image_from_joining_two_hues():
    pairs = np.array([[0, 1], [1, 2]])
    order = grouping.rank_representatives(pairs, color_mask=np.array([True, False, True]))
    assert grouping.assign_representatives(pairs, order).tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("original_fractions", "edited_shape", "edited_fractions", "has_uniform_background"),
    [
        pytest.param((1, 1), (140, 100), (0.72, 1), False, id="letterbox measured too thin"),
        pytest.param((1, 1), (140, 140), (0.72, 0.72), False, id="bars on all four sides"),
        pytest.param((0.5, 0.5), (140, 100), (0.36, 0.5), True, id="letterbox of background color"),
        pytest.param((0.5, 0.5), (80, 80), (0.63, 0.63), True, id="cropped background"),
    ],
)
def test_compute_content_areas_is_larger_for_the_unedited_image(
    original_fractions, edited_shape, edited_fractions, has_uniform_background
):
    original_area, edited_area = grouping.compute_content_areas(
        groups=np.ones(2, int),
        shapes=np.array([(100, 100), edited_shape]),
        fractions=np.array([original_fractions, edited_fractions], float),
        uniform_background_mask=np.full(2, has_uniform_background),
    )
    assert original_area > edited_area
