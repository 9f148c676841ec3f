import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

from foveal.svm.feature_space import FeatureSpace
from foveal.svm.gram import GramMatrix
from foveal.svm.kernels import Kernel
from foveal.svm.solver import estimate_margins
from foveal.svm.validation import (
    FOLD_COUNT,
    assign_folds,
    compute_average_precision,
    compute_held_out_scores,
    fit_sigmoid,
)
from tests.svm.samples import make_gaussian_clusters


@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(0, 9)), min_size=1), st.integers(0, 9))
def test_assign_folds_puts_each_group_in_one_fold_and_stratifies_both_classes(
    label_group_pairs, seed
):
    labels, groups = np.array([(1, 0), *label_group_pairs]).T
    folds = assign_folds(labels, groups, seed)
    np.testing.assert_array_equal(folds == -1, labels == 0)
    for group in groups:
        assert len(set(folds[(groups == group) & (labels != 0)])) <= 1
    for label in (1, -1):
        group_count = len(set(groups[labels == label]))
        assert len(set(folds[labels == label])) == min(FOLD_COUNT, group_count)


def test_held_out_scores_approximate_independent_scikit_learn_fits():
    block, classes = make_gaussian_clusters(900, class_count=6)
    labels, costs = np.where(classes == 0, 1, -1), (0.25, 4, 100, 1000)
    feature_space = FeatureSpace.from_blocks([block], ["l2"], "rbf")
    gram_matrix = GramMatrix(Kernel("rbf", 1), feature_space, [block], np.arange(900))
    folds = assign_folds(labels, np.arange(900), seed=0)
    margins = estimate_margins(gram_matrix, labels)
    held_out_scores = compute_held_out_scores(gram_matrix, labels, folds, costs, margins)

    features = gram_matrix.compute_features(slice(None))
    for cost, actual in zip(costs, held_out_scores, strict=True):
        for fold in range(FOLD_COUNT):
            reference = SVC(C=cost, gamma=1).fit(features[folds != fold], labels[folds != fold])
            expected = reference.decision_function(features[folds == fold])
            assert np.abs(actual[folds == fold] - expected).mean() < 0.02


def test_average_precision_matches_scikit_learn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    labels, scores = rng.choice([1, -1], 200), rng.integers(9, size=200).astype(float)
    expected = average_precision_score(labels, scores, sample_weight=np.where(labels > 0, 1, 7))
    assert compute_average_precision(labels, scores, odds_ratio=7) == pytest.approx(expected)
    assert compute_average_precision(labels, np.where(labels > 0, np.nan, scores)) is None


@pytest.mark.parametrize("odds_ratio", [1, 4])
def test_fit_sigmoid_recovers_the_generating_parameters(odds_ratio):
    rng = np.random.default_rng(0)
    scores = rng.normal(-1, 0.5, 100_000)
    labels = np.where(rng.logistic(size=len(scores)) < 4 * scores + 1, 1, -1)
    scores[(labels < 0) & (rng.random(len(scores)) > 1 / odds_ratio)] = np.nan
    assert fit_sigmoid(labels, scores, odds_ratio) == pytest.approx((4, 1), abs=0.1)


def test_fit_sigmoid_keeps_a_small_positive_slope_for_anticorrelated_scores():
    slope, offset = fit_sigmoid(np.array([1, 1, -1, -1]), np.array([-2.0, -1, 1, 2]))
    assert 0 < slope < 0.2
    assert offset == pytest.approx(0, abs=1e-3)
