import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.distances.kernels import Panels, compute_block_distances, compute_pairwise_distances
from tests.support import reference

METRICS = ["chi2", "l2", "cosine"]


@given(
    metric=st.sampled_from(METRICS),
    query_count=st.integers(1, 9),
    item_count=st.integers(1, 300),
    size=st.integers(1, 70),
    seed=st.integers(0, 99),
)
def test_pairwise_distances_match_float64_reference(metric, query_count, item_count, size, seed):
    rng = np.random.default_rng(seed)
    vectors = rng.dirichlet(np.full(size, 0.3), query_count + item_count).astype(np.float32)
    vectors[rng.random(vectors.shape) < 0.4] = 0
    queries, items = vectors[:query_count], vectors[query_count:]
    expected = reference.compute_reference_block_distances(queries, items, metric)
    np.testing.assert_allclose(
        compute_pairwise_distances(queries, items, metric), expected, atol=3e-6
    )


def test_chi_square_distance_of_disjoint_histograms_is_two():
    assert compute_pairwise_distances(
        np.array([[1, 0, 0]]), np.array([[0, 1, 0]]), "chi2"
    ) == pytest.approx(2)


@pytest.mark.parametrize("metric", METRICS)
def test_pairwise_distance_is_exactly_symmetric_and_independent_of_position(metric):
    vector_pair = np.random.default_rng(0).dirichlet(np.ones(45), 2)
    alternating_vectors = vector_pair[np.arange(301) % 2]
    distances = compute_pairwise_distances(alternating_vectors, alternating_vectors, metric)
    assert len({*distances[::2, 1::2].flat, *distances[1::2, ::2].flat}) == 1


def test_take_items_preserves_distances():
    blocks = [np.random.default_rng(size).random((200, size)) for size in (5, 8)]
    panels = Panels.from_blocks(blocks, ["chi2", "l2"])
    item_indices = np.array([199, 0, 130, 0])
    np.testing.assert_array_equal(
        compute_block_distances(panels.take_items(item_indices), panels),
        compute_block_distances(panels, panels)[item_indices],
    )
