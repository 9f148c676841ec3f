"""Training on sets that exceed the maximum Gram matrix, which these tests reduce to 400 rows."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

from foveal.svm import gram
from foveal.svm.mining import sample_balanced_rows
from tests.support.training import train_svm_model
from tests.svm.samples import make_gaussian_clusters, make_one_vs_all_targets, make_training_set


@pytest.fixture(autouse=True)
def small_matrix_limit(monkeypatch):
    """Lower the size limit of Gram matrices, and fail the test if a matrix exceeds it."""
    monkeypatch.setattr(gram, "MAX_MATRIX_ROWS", 400)
    compute_submatrix = gram.GramMatrix._compute_submatrix

    def compute_checked_submatrix(self, item_indices):
        assert len(self.rows[item_indices]) <= gram.MAX_MATRIX_ROWS
        return compute_submatrix(self, item_indices)

    monkeypatch.setattr(gram.GramMatrix, "_compute_submatrix", compute_checked_submatrix)


@pytest.mark.parametrize("positive_count", [10, 5000, 9990])
def test_mining_is_exact_if_the_support_vectors_fit_in_the_gram_matrix(positive_count):
    values, classes = make_gaussian_clusters(20_000, class_count=2, std=0.6)
    block = np.vstack(
        [values[classes == 1][:positive_count], values[classes == 0][positive_count:]]
    )
    labels = np.where(np.arange(10_000) < positive_count, 1, -1)
    model = train_svm_model(make_training_set(block, labels))
    # "bounded" lists the concepts whose working set reached its limit. The only concept is "a".
    assert model.summarize_training()["bounded"] == []

    features = model.feature_space.compute_features([block], slice(None))
    cost = model.reports[0]["cost"]
    reference = SVC(C=cost, kernel="poly", gamma=model.kernel.gamma, coef0=1, tol=1e-6)
    expected = reference.fit(features, labels).decision_function(features)
    np.testing.assert_allclose(model.compute_scores([block])[:, 0], expected, atol=1e-3)


def test_mining_with_label_noise_limits_the_working_set_and_keeps_ranking_and_calibration():
    train_features, train_classes = make_gaussian_clusters(8000, class_count=10, std=0.7)
    test_features, test_classes = make_gaussian_clusters(8000, class_count=10, std=0.7, seed=1)
    mislabeled_mask = np.random.default_rng(0).random(8000) < 0.03
    positive_mask = (train_classes == 0) ^ mislabeled_mask
    model = train_svm_model(make_training_set(train_features, np.where(positive_mask, 1, -1)))
    assert model.summarize_training()["bounded"] == ["a"]
    [report] = model.reports
    assert report["support_vectors"] <= gram.MAX_MATRIX_ROWS <= report["labels_used"] < 8000

    test_scores = model.compute_scores([test_features])
    assert average_precision_score(test_classes == 0, test_scores[:, 0]) > 0.9
    mean_probability = model.compute_probabilities(test_scores).mean()
    assert mean_probability == pytest.approx(positive_mask.mean(), abs=0.03)


def test_mining_uses_all_labels_of_concepts_labeled_on_disjoint_items():
    features, classes = make_gaussian_clusters(900, std=0.7)
    labeled_mask = np.arange(900)[:, None] % 3 == np.arange(3)
    targets = np.where(labeled_mask, make_one_vs_all_targets(classes), 0)
    model = train_svm_model(make_training_set(features, targets))
    assert [report["labels_used"] for report in model.reports] == [300] * 3
    assert np.mean(model.compute_scores([features]).argmax(axis=1) == classes) > 0.95


def test_mining_limits_the_working_set_of_identical_items_with_opposite_labels():
    model = train_svm_model(
        make_training_set(np.ones((3000, 3), np.float32), np.tile([-1, 1], 1500))
    )
    assert model.summarize_training()["bounded"] == ["a"]


def test_balanced_samples_keep_the_minority_class_and_are_nested():
    labels = np.repeat([1, 0, -1], [5, 50, 500])
    small_sample, large_sample = (sample_balanced_rows(labels, size, seed=0) for size in (20, 100))
    assert labels[small_sample].tolist() == [1] * 5 + [-1] * 15
    assert set(small_sample) < set(large_sample)
