import numpy as np
import pytest

from foveal.svm.feature_space import FeatureSpace
from tests.svm.samples import make_gaussian_clusters, make_histograms

ALL_ROWS = slice(None)


def test_feature_space_divides_unit_variance_among_blocks_by_distance():
    values, _ = make_gaussian_clusters(200)
    blocks = [1000 * values, values, make_histograms(values), make_histograms(values[:, :4])]
    feature_space = FeatureSpace.from_blocks(blocks, ["l2", "cosine", "chi2", "chi2"], "poly")
    features = feature_space.compute_features(blocks, ALL_ROWS)
    np.testing.assert_allclose(features.mean(axis=0), 0, atol=1e-5)
    block_variances = np.add.reduceat(features.var(axis=0), [0, 12, 24, 36])
    assert block_variances == pytest.approx([1 / 6, 4 / 6, 1 / 12, 1 / 12], rel=1e-4)


def test_feature_space_ignores_the_norm_of_a_cosine_block():
    block, _ = make_gaussian_clusters(20)
    block[0] = 0
    feature_space = FeatureSpace.from_blocks([block], ["cosine"], "poly")
    expected = feature_space.compute_features([block], ALL_ROWS)
    actual = feature_space.compute_features([5 * block], ALL_ROWS)
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_feature_space_ignores_a_feature_that_was_constant_in_training():
    train_block = np.array([[0.1, 1], [0.1, 3]], np.float32)
    test_block = np.array([[50, 2]], np.float32)
    feature_space = FeatureSpace.from_blocks([train_block], ["l2"], "rbf")
    assert feature_space.compute_features([test_block], ALL_ROWS).tolist() == [[0, 0]]
