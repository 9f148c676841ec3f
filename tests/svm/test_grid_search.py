import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import additive_chi2_kernel, chi2_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from foveal.errors import InvalidInputError
from foveal.svm.grid_search import plan_final_fits, plan_trials
from foveal.svm.model import merge_models
from foveal.svm.tasks import run_final_fit, run_trial
from tests.benchmarks import svm_baseline
from tests.support.training import train_svm_model
from tests.svm.samples import (
    FEATURE_COUNT,
    make_gaussian_clusters,
    make_histograms,
    make_one_vs_all_targets,
    make_training_set,
)


def copy_via_pickle(value):
    return pickle.loads(pickle.dumps(value))


def predict_probabilities(model, features):
    return model.compute_probabilities(model.compute_scores([features]))


@pytest.mark.parametrize("kernel", ["poly", "linear", "rbf"])
def test_training_matches_scikit_learn_decision_values(kernel):
    train_features, classes = make_gaussian_clusters(900, std=1.5)
    test_features, _ = make_gaussian_clusters(600, seed=1)
    targets = make_one_vs_all_targets(classes)
    targets[::3, 1] = 0
    model = train_svm_model(make_training_set(train_features, targets), kernel)
    actual = model.compute_scores([test_features])

    scaler = StandardScaler().fit(train_features.astype(float))
    scaled_train = scaler.transform(train_features) / np.sqrt(FEATURE_COUNT)
    scaled_test = scaler.transform(test_features) / np.sqrt(FEATURE_COUNT)
    for labels, report, concept_scores in zip(targets.T, model.reports, actual.T, strict=True):
        reference = SVC(
            C=report["cost"], kernel=kernel, gamma=model.kernel.gamma, coef0=1, tol=1e-6
        )
        reference.fit(scaled_train[labels != 0], labels[labels != 0])
        expected = reference.decision_function(scaled_test)
        np.testing.assert_allclose(concept_scores, expected, atol=1e-3)


def test_chi2_training_matches_scikit_learn_decision_values():
    features, classes = make_gaussian_clusters(240)
    train_block = make_histograms(features)
    test_block = make_histograms(make_gaussian_clusters(50, seed=1)[0])
    targets = make_one_vs_all_targets(classes)
    model = train_svm_model(make_training_set(train_block, targets, distance="chi2"), "chi2")
    actual = model.compute_scores([test_block])[:, 0]

    train_block, test_block = train_block.astype(float), test_block.astype(float)
    gamma = model.kernel.gamma / -additive_chi2_kernel(train_block).mean()
    reference = SVC(C=model.reports[0]["cost"], kernel="precomputed", tol=1e-6)
    reference.fit(chi2_kernel(train_block, gamma=gamma), classes == 0)
    expected = reference.decision_function(chi2_kernel(test_block, train_block, gamma=gamma))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_benchmark_baseline_trains_the_same_svms():
    features, classes = make_gaussian_clusters(90)
    model = train_svm_model(make_training_set(features, make_one_vs_all_targets(classes)))
    scaler, search = svm_baseline.fit_baseline(features, classes)
    parameters = {
        "estimator__C": model.reports[0]["cost"],
        "estimator__gamma": model.kernel.gamma / FEATURE_COUNT,
    }
    assert parameters in search.cv_results_["params"]
    scaled_features = scaler.transform(features)
    classifier = search.best_estimator_.set_params(**parameters).fit(scaled_features, classes)
    expected = classifier.decision_function(scaled_features)
    # The baseline stops at scikit-learn's default tolerance, which is looser than Foveal's.
    np.testing.assert_allclose(model.compute_scores([features]), expected, atol=5e-3)


@pytest.mark.parametrize("kernel", ["poly", "linear"])
@pytest.mark.parametrize("worker_count", [2, 3, 16])
def test_training_does_not_depend_on_worker_count(kernel, worker_count):
    features, classes = make_gaussian_clusters(300, class_count=5)
    training_set = make_training_set(features, make_one_vs_all_targets(classes))

    trials = plan_trials(training_set.targets, training_set.concepts, kernel, worker_count)
    assert len(trials) >= min(worker_count, 5)
    results = [run_trial(training_set, trial) for trial in reversed(copy_via_pickle(trials))]
    fits = plan_final_fits(training_set.targets, copy_via_pickle(results), worker_count)
    models = [run_final_fit(training_set, fit) for fit in copy_via_pickle(fits)]
    arrays, settings = merge_models(copy_via_pickle(models)).to_arrays()

    expected_arrays, expected_settings = train_svm_model(training_set, kernel).to_arrays()
    assert settings == expected_settings
    np.testing.assert_equal(arrays, expected_arrays)


def test_plan_final_fits_selects_the_highest_mean_average_precision():
    features, classes = make_gaussian_clusters(30, class_count=2)
    training_set = make_training_set(features, make_one_vs_all_targets(classes))
    trials = plan_trials(training_set.targets, training_set.concepts, "poly", 1)
    first, second = (run_trial(training_set, trial) for trial in trials)
    first.average_precisions.update({0: [0.1, 0.8, 0.9], 1: [0.9, 0.8, 0.1]})
    second.average_precisions.update({0: [1.0, 0.5, 0.5], 1: [0.5, 0.5, 1.0]})
    [fit] = plan_final_fits(training_set.targets, [first, second], 1)
    assert (fit.kernel, fit.cost) == (first.trial.kernel, 1.0)


def test_probabilities_and_reported_precision_generalize_to_test_items():
    train_features, train_classes = make_gaussian_clusters(1200, std=2)
    test_features, test_classes = make_gaussian_clusters(1200, std=2, seed=1)
    model = train_svm_model(
        make_training_set(train_features, make_one_vs_all_targets(train_classes))
    )
    probabilities = predict_probabilities(model, test_features)
    relevant_mask = make_one_vs_all_targets(test_classes) > 0
    for bin_start in (0, 0.25, 0.5, 0.75):
        bin_mask = (probabilities >= bin_start) & (probabilities < bin_start + 0.25)
        positive_fraction = relevant_mask[bin_mask].mean()
        assert probabilities[bin_mask].mean() == pytest.approx(positive_fraction, abs=0.07)
    expected = average_precision_score(relevant_mask, probabilities)
    assert model.summarize_training()["mean_average_precision"] == pytest.approx(expected, abs=0.04)


def test_cross_validation_does_not_leak_labels_between_shots_of_a_video():
    rng = np.random.default_rng(0)
    videos = np.repeat(np.arange(60), 5)
    features = (rng.normal(size=(60, 20))[videos] + 0.01 * rng.normal(size=(300, 20))).astype("f4")
    arbitrary_labels = np.where(videos % 4, -1, 1)
    ungrouped_model = train_svm_model(make_training_set(features, arbitrary_labels))
    grouped_model = train_svm_model(make_training_set(features, arbitrary_labels, groups=videos))
    assert ungrouped_model.reports[0]["average_precision"] > 0.95
    assert grouped_model.reports[0]["average_precision"] < 0.5


def test_training_ignores_unlabeled_items():
    features, classes = make_gaussian_clusters(80)
    targets = make_one_vs_all_targets(classes)
    targets[:20], features[:20] = 0, 1000
    actual = train_svm_model(make_training_set(features, targets)).compute_scores([features])
    expected = train_svm_model(make_training_set(features[20:], targets[20:])).compute_scores(
        [features]
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("positive_count", "item_count"), [(1, 200), (2, 200), (3, 3000), (2, 5), (1, 2)]
)
def test_training_on_few_positives_ranks_their_class_first(positive_count, item_count):
    features, classes = make_gaussian_clusters(2 * item_count + 20, class_count=2, std=0.5)
    positives, negatives = features[classes == 0], features[classes == 1]
    block = np.vstack([positives[:positive_count], negatives[: item_count - positive_count]])
    model = train_svm_model(
        make_training_set(block, np.where(np.arange(item_count) < positive_count, 1, -1))
    )

    positive_probabilities = predict_probabilities(model, positives[-10:])
    negative_probabilities = predict_probabilities(model, negatives[-10:])
    assert positive_probabilities.min() > negative_probabilities.max()
    assert negative_probabilities.mean() < 2 / item_count
    assert (model.reports[0]["average_precision"] is None) == (positive_count == 1)
    assert model.summarize_training()["not_validated"] == ["a"]


@pytest.mark.parametrize(
    ("positive_count", "negative_count", "expected"), [(4, 50, ["a"]), (50, 4, ["a"]), (5, 5, [])]
)
def test_summary_lists_a_concept_with_fewer_than_five_items_in_a_class_as_not_validated(
    positive_count, negative_count, expected
):
    labels = np.repeat([1, -1], [positive_count, negative_count])
    features, _ = make_gaussian_clusters(len(labels))
    model = train_svm_model(make_training_set(features, labels))
    assert model.summarize_training()["not_validated"] == expected


def test_concept_with_all_positives_in_one_video_is_trained_but_not_validated():
    features, classes = make_gaussian_clusters(90, std=0.5)
    groups = np.where(classes, range(90), -1)
    model = train_svm_model(make_training_set(features, make_one_vs_all_targets(classes), groups))
    assert model.summarize_training()["not_validated"] == ["a"]
    assert model.reports[0]["average_precision"] is None
    test_features, test_classes = make_gaussian_clusters(30, std=0.5, seed=1)
    predicted_mask = predict_probabilities(model, test_features)[:, 0] > 0.5
    np.testing.assert_array_equal(predicted_mask, test_classes == 0)


def test_probability_of_identical_items_is_the_fraction_of_positives():
    features = np.ones((400, 4), np.float32)
    model = train_svm_model(make_training_set(features, np.where(np.arange(400) % 4, -1, 1)))
    assert predict_probabilities(model, features[:1]) == pytest.approx(0.25, abs=0.01)


def test_training_skips_and_reports_concepts_without_positives_or_negatives():
    targets = np.array([[1, 1, 0, -1], [1, -1, 0, 0], [0, -1, 0, -1]])
    model = train_svm_model(make_training_set(make_gaussian_clusters(3)[0], targets))
    summary = json.loads(json.dumps(model.summarize_training(), allow_nan=False))
    assert model.concepts == ("b",)
    assert summary["skipped"] == {"a": "no negatives", "c": "no positives", "d": "no positives"}
    assert (summary["concepts"]["b"]["positives"], summary["concepts"]["b"]["negatives"]) == (1, 2)


def test_training_rejects_invalid_input():
    features, classes = make_gaussian_clusters(6)
    training_set = make_training_set(features, make_one_vs_all_targets(classes))
    with pytest.raises(InvalidInputError, match=r"no concept has both.*'a' has no negatives"):
        train_svm_model(make_training_set(features, np.ones(6)))
    with pytest.raises(InvalidInputError, match="did you mean 'poly'"):
        train_svm_model(training_set, "polly")
    with pytest.raises(InvalidInputError, match="histograms only"):
        train_svm_model(training_set, "chi2")
    with pytest.raises(InvalidInputError, match="NaN"):
        replace(training_set, blocks=[features * np.nan])
    with pytest.raises(InvalidInputError, match="one row for each item"):
        replace(training_set, blocks=[features[1:]])
    with pytest.raises(InvalidInputError, match="at least one block"):
        replace(training_set, blocks=[], distance_names=[])
