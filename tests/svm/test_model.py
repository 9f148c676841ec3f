import io
import json
import subprocess
import sys

import numpy as np
import pytest

from foveal.errors import InvalidInputError
from foveal.svm.model import SvmModel
from tests.support.training import train_svm_model
from tests.svm.samples import make_gaussian_clusters, make_one_vs_all_targets, make_training_set

FEATURES, CLASSES = make_gaussian_clusters(120)


def make_model(kernel):
    return train_svm_model(make_training_set(FEATURES, make_one_vs_all_targets(CLASSES)), kernel)


@pytest.mark.parametrize("kernel", ["poly", "linear"])
def test_model_round_trips_through_arrays_and_json(kernel):
    model, file = make_model(kernel), io.BytesIO()
    arrays, settings = model.to_arrays()
    np.savez(file, allow_pickle=False, **arrays)
    file.seek(0)
    loaded_model = SvmModel.from_arrays(dict(np.load(file)), json.loads(json.dumps(settings)))
    assert loaded_model.summarize_training() == model.summarize_training()
    np.testing.assert_array_equal(
        loaded_model.compute_probabilities(loaded_model.compute_scores([FEATURES])),
        model.compute_probabilities(model.compute_scores([FEATURES])),
    )


def test_model_uses_the_released_storage_keys():
    arrays, settings = make_model("poly").to_arrays()
    assert " ".join(arrays) == "support vectors weights intercepts sigmoids centre scale"
    assert " ".join(settings) == "concepts kernel gamma sizes mappings reports skipped"
    report_keys = " ".join(settings["reports"][0])
    assert report_keys == "positives negatives labels_used cost support_vectors average_precision"


def test_documented_formula_reproduces_scores_from_stored_arrays():
    model = make_model("poly")
    arrays, settings = model.to_arrays()
    features = (FEATURES - arrays["centre"]) * arrays["scale"]
    kernel_values = (settings["gamma"] * features @ arrays["vectors"].T + 1) ** 3
    expected_scores = kernel_values @ arrays["weights"] + arrays["intercepts"]
    slopes, offsets = arrays["sigmoids"].T
    expected_probabilities = 1 / (1 + np.exp(-(slopes * expected_scores + offsets)))
    np.testing.assert_allclose(model.compute_scores([FEATURES]), expected_scores, atol=1e-4)
    probabilities = model.compute_probabilities(expected_scores)
    np.testing.assert_allclose(probabilities, expected_probabilities, atol=1e-4)


def test_model_keeps_one_copy_of_each_support_vector():
    model = make_model("poly")
    support_counts = [report["support_vectors"] for report in model.reports]
    assert np.count_nonzero(model.weights, axis=0).tolist() == support_counts
    unique_count = len(np.unique(model.support_vectors, axis=0))
    assert unique_count == len(model.support_vectors) < sum(support_counts)


def test_linear_model_keeps_primal_weights_and_no_support_vectors():
    model = make_model("linear")
    assert (model.support_vectors.size, model.weights.shape) == (0, (12, 3))


def test_model_accepts_zero_items_and_extreme_scores():
    model = make_model("poly")
    assert model.compute_scores([FEATURES[:0]]).shape == (0, 3)
    extreme_scores = np.repeat(np.float32([[-1e9], [1e9]]), 3, axis=1)
    assert model.compute_probabilities(extreme_scores).tolist() == [[0, 0, 0], [1, 1, 1]]


def test_model_rejects_blocks_of_other_sizes():
    with pytest.raises(InvalidInputError, match="blocks of sizes"):
        make_model("poly").compute_scores([FEATURES[:, :5]])


def test_scoring_and_planning_modules_import_no_heavy_library():
    script = "import sys, foveal.svm.model, foveal.svm.grid_search; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"sklearn", "scipy", "numba"} & set(modules)
