import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.distances.kernels import Panels
from foveal.distances.top_k import TopKAccumulator, TopKState, accumulate_distances
from tests.support import reference
from tests.support.vectors import make_clustered_vectors

BLOCK_SPECS = [
    {"name": "h", "distance": "chi2", "weight": 2},
    {"name": "m", "distance": "l2", "weight": 1},
    {"name": "g", "distance": "cosine", "weight": 1},
]


def run_single_pass(item_count, seed, noise_std, capacity, k):
    """Compare all items with each other, using scales with log-normal errors of `noise_std`.

    Return two masks over the queries: `rerank_candidates` verified the top `k`, and the top `k`
    equals the reference.
    """
    _, blocks = make_clustered_vectors(item_count, seed)
    matrices = [blocks[spec["name"]] for spec in BLOCK_SPECS]
    metrics = [spec["distance"] for spec in BLOCK_SPECS]
    weights = np.array([spec["weight"] for spec in BLOCK_SPECS], float)
    stds = [
        reference.compute_reference_block_distances(matrix, matrix, metric).std(axis=1)
        for matrix, metric in zip(matrices, metrics, strict=True)
    ]
    noise = np.random.default_rng(seed).normal(0, noise_std, (len(BLOCK_SPECS), item_count))
    accumulator = TopKAccumulator.from_scales(weights[:, None] / stds * np.exp(noise), capacity)
    panels = Panels.from_blocks(matrices, metrics)
    accumulate_distances(accumulator, panels, np.arange(item_count), panels, 0, accumulator)
    _, fused, verified_mask = accumulator.rerank_candidates(item_count, weights, k)

    expected = reference.compute_reference_fused_distances(blocks, blocks, BLOCK_SPECS)
    np.fill_diagonal(expected, np.inf)
    close_mask = np.isclose(np.sort(fused)[:, :k], np.sort(expected)[:, :k], atol=1e-3)
    return verified_mask, close_mask.all(axis=1)


@given(
    item_count=st.integers(6, 700),
    seed=st.integers(0, 99),
    noise_std=st.floats(0, 2),
    capacity=st.integers(5, 12),
)
def test_verified_top_k_is_correct_for_any_estimation_error(item_count, seed, noise_std, capacity):
    verified_mask, correct_mask = run_single_pass(item_count, seed, noise_std, capacity, k=5)
    assert correct_mask[verified_mask].all()


def test_single_pass_discards_true_neighbors_if_scales_are_inaccurate():
    _, correct_mask = run_single_pass(600, seed=0, noise_std=2, capacity=6, k=5)
    assert not correct_mask.all()


def test_single_pass_verifies_most_queries_if_scales_are_accurate():
    verified_mask, _ = run_single_pass(600, seed=0, noise_std=0.05, capacity=32, k=5)
    assert verified_mask.mean() > 0.98


@pytest.mark.parametrize(("k", "is_verified"), [(2, True), (3, False)])
def test_rerank_candidates_reproduces_the_module_docstring_example(k, is_verified):
    item_count = 10
    # With these sums, μ = 0 and σ = 1, so the exact scales equal the weights.
    state = TopKState(
        scales=np.float32([[2], [4]]),
        thresholds=np.float32([2]),
        sums=np.zeros((2, 1)),
        square_sums=np.full((2, 1), item_count),
        min_distances=np.float32([[0.1], [0.1]]),
        candidate_counts=np.array([3]),
        scores=np.float32([1.4, 1.5, 2]),
        positions=np.arange(3),
        distances=np.float32([[0.1, 0.3], [0.55, 0.1], [0.5, 0.25]]),
    )
    accumulator = TopKAccumulator.from_states([state], capacity=3)
    _, fused, verified_mask = accumulator.rerank_candidates(item_count, np.array([1.8, 4.4]), k)
    assert fused[0] == pytest.approx([1.5, 1.43, 2])
    assert verified_mask.tolist() == [is_verified]
