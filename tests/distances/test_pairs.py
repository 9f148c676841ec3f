import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import additive_chi2_kernel, cosine_distances

from foveal.distances.pairs import compute_pair_distances

REFERENCE_FUNCTIONS = {
    "chi2": lambda queries, items: -additive_chi2_kernel(queries, items),
    "l2": cdist,
    "cosine": cosine_distances,
}


@pytest.mark.parametrize("metric", REFERENCE_FUNCTIONS)
@given(size=st.integers(1, 70), seed=st.integers(0, 99))
def test_pair_distances_match_reference_libraries(metric, size, seed):
    rng = np.random.default_rng(seed)
    vectors = rng.random((2, 6, size))
    vectors[rng.random(vectors.shape) >= 0.6] = 0
    queries, items = vectors
    queries[0] = items[0] = 0
    pairs = rng.integers(0, 6, (2, 30))
    expected = REFERENCE_FUNCTIONS[metric](queries, items)[*pairs]
    actual = compute_pair_distances(queries, items, pairs, metric)
    assert actual == pytest.approx(expected, rel=1e-5, abs=1e-6)
