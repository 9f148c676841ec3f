"""Tests of the projection by PCA and neighbor whitening."""

import numpy as np
import pytest

from foveal.descriptors.projection import apply_projection, fit_projection, remove_duplicate_rows


def make_normal_vectors(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def fit_and_project(vectors, output_size):
    """Project `vectors` with a projection that is fitted on them, without synthetic vectors."""
    return apply_projection(vectors, fit_projection(vectors, vectors[:0], output_size))


@pytest.mark.parametrize("input_size", [40, 2000])
def test_whitening_increases_similarity_within_groups(input_size, monkeypatch):
    # Rows i and i + 150 belong to the same group.
    group_features = make_normal_vectors(150, 8)[np.arange(1500) % 150]
    item_features = 0.5 * make_normal_vectors(1500, 8, seed=1)
    basis = np.linalg.qr(make_normal_vectors(input_size, 16, seed=2)).Q
    vectors = np.hstack([group_features, item_features]) @ basis.T

    def measure_group_similarity():
        projected = fit_and_project(vectors, 16)
        return np.vecdot(projected[:150], projected[150:300]).mean()

    whitened_similarity = measure_group_similarity()
    monkeypatch.setattr("foveal.descriptors.projection._WHITENING_PASS_COUNT", 0)
    assert whitened_similarity > measure_group_similarity() + 0.05


def test_fit_projection_finds_principal_axes_of_large_sample():
    vectors = make_normal_vectors(300, 100) * np.float32([10] * 4 + [0.1] * 96)
    matrix = fit_projection(vectors, vectors[:0], 4)["matrix"]
    assert np.sum(matrix[:4] ** 2) > 0.99 * np.sum(matrix**2)


def test_fit_projection_reaches_full_rank_with_one_real_vector():
    synthetic_vectors = make_normal_vectors(30, 50, seed=1)
    projection = fit_projection(make_normal_vectors(1, 50), synthetic_vectors, 8)
    projected = apply_projection(make_normal_vectors(20, 50, seed=2), projection)
    assert np.linalg.matrix_rank(projected) == 8
    np.testing.assert_allclose(np.linalg.norm(projected, axis=1), 1, rtol=1e-5)


def test_fit_projection_pads_output_beyond_sample_rank():
    projected = fit_and_project(make_normal_vectors(3, 5), 8)
    assert projected.shape == (3, 8)
    assert np.linalg.matrix_rank(projected, tol=1e-3) == 2


def test_remove_duplicate_rows_preserves_order():
    assert remove_duplicate_rows(np.float16([[2, 1], [0, 1], [2, 1]])).tolist() == [[2, 1], [0, 1]]
