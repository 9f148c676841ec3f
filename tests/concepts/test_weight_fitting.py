import numpy as np

from foveal.concepts.weight_fitting import LabeledDistances, fit_weights, is_significant_gain


def test_fit_weights_suppresses_anticorrelated_and_uncorrelated_blocks():
    rng = np.random.default_rng(0)
    relevance = rng.choice(np.int8([1, -1, -1, -1, 0]), (200, 100))
    # Relevant items are nearer in block 0 and farther in block 1. Block 2 is only noise.
    signal = np.array([-1, 1, 0])[:, None] * relevance[:, None]
    z_scores = (rng.normal(size=(200, 3, 100)) + 0.5 * signal).astype(np.float32)
    weights = fit_weights(LabeledDistances(z_scores, relevance), np.full(3, 1 / 3))
    assert weights[0] > 0.85
    assert weights[1] == 0
    assert weights[2] < 0.15


def test_precision_skips_items_with_unknown_relevance():
    labeled_distances = LabeledDistances(np.float32([[[0, 1, 2, 3]]]), np.int8([[0, 1, -1, 1]]))
    assert labeled_distances.compute_precisions(np.ones(1), k=1) == [1]
    assert labeled_distances.compute_precisions(np.ones(1), k=2) == [0.5]


def test_gain_confined_to_one_group_is_not_significant():
    gains = np.r_[np.ones(20), np.zeros(20)]
    assert is_significant_gain(gains, groups=np.arange(40))
    assert not is_significant_gain(gains, groups=np.r_[np.zeros(20), 1:21])
    assert not is_significant_gain(np.zeros(40), groups=np.arange(40))
