import numpy as np
import pytest

from foveal.errors import InvalidInputError
from foveal.metrics.saliency import compute_level_histograms, compute_saliency_metrics

OBJECT_MASK = np.array([[True, False, False, False]])


def test_metrics_are_perfect_for_a_correct_map_of_low_contrast():
    saliency_map = np.where(OBJECT_MASK, 10, 3).astype(np.uint8)
    metrics = compute_saliency_metrics([compute_level_histograms(saliency_map, OBJECT_MASK)])
    assert metrics == pytest.approx({"max_f": 1, "adaptive_f": 1, "mae": 0})


def test_max_f_of_an_all_zero_map_equals_that_of_predicting_every_pixel():
    metrics = compute_saliency_metrics(
        [compute_level_histograms(np.zeros((1, 4), np.uint8), OBJECT_MASK)]
    )
    assert metrics == pytest.approx({"max_f": 1.3 * 0.25 / 1.075, "adaptive_f": 0, "mae": 0.25})


def test_metrics_match_direct_thresholding_of_the_pixels():
    rng = np.random.default_rng(0)
    object_masks = rng.random((4, 300)) < 0.2
    maps = (rng.random((4, 300)) ** 3 * 200 + np.where(object_masks, 55, 0)).astype(np.uint8)
    # Each map spans [0, 255], so that stretching does not change it.
    maps[:, :2], object_masks[:, :2] = (0, 255), (False, True)

    def compute_f_measure(threshold):
        predicted_masks = maps >= threshold
        true_positive_counts = (predicted_masks & object_masks).sum(axis=1)
        precision = (true_positive_counts / predicted_masks.sum(axis=1)).mean()
        recall = (true_positive_counts / object_masks.sum(axis=1)).mean()
        return 1.3 * precision * recall / (0.3 * precision + recall)

    expected = {
        "max_f": max(map(compute_f_measure, range(256))),
        "adaptive_f": compute_f_measure(2 * maps.mean(axis=1, keepdims=True)),
        "mae": np.abs(maps / 255 - object_masks).mean(),
    }
    assert compute_saliency_metrics(
        map(compute_level_histograms, maps, object_masks)
    ) == pytest.approx(expected)


def test_metrics_reject_mismatched_shapes_and_empty_input():
    with pytest.raises(InvalidInputError, match="shape"):
        compute_level_histograms(np.zeros((4, 1), np.uint8), OBJECT_MASK)
    with pytest.raises(InvalidInputError, match="no maps"):
        compute_saliency_metrics([])
