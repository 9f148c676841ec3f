import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from foveal.errors import InvalidInputError
from foveal.metrics import retrieval

HIT_MASK = np.array([[1, 0, 1, 0, 1], [0, 0, 0, 0, 1], [0, 0, 0, 0, 0]], bool)
RELEVANT_COUNTS = np.array([6, 1, 0])


def test_precision_recall_and_f1_count_only_hits_within_the_depth():
    assert retrieval.compute_precision_at(HIT_MASK, 4) == pytest.approx([1 / 2, 0, 0])
    assert retrieval.compute_recall_at(HIT_MASK, RELEVANT_COUNTS, 4) == pytest.approx([1 / 3, 0, 0])
    assert retrieval.compute_f1_at(HIT_MASK, RELEVANT_COUNTS, 4) == pytest.approx([2 / 5, 0, 0])


def test_bounded_ap_divides_by_the_hits_within_the_depth():
    actual = retrieval.compute_bounded_average_precision_at(HIT_MASK, 4)
    assert actual == pytest.approx([(1 + 2 / 3) / 2, 0, 0])


def test_ap_divides_by_all_relevant_items():
    actual = retrieval.compute_average_precisions(HIT_MASK, RELEVANT_COUNTS)
    assert actual == pytest.approx([(1 + 2 / 3 + 3 / 5) / 6, 1 / 5, 0])


def test_precision_counts_ranks_beyond_the_ranking_as_not_relevant():
    assert retrieval.compute_precision_at(HIT_MASK, 10) == pytest.approx([0.3, 0.1, 0])


def test_precision_rejects_a_depth_of_zero():
    with pytest.raises(InvalidInputError, match="must be at least 1, got 0"):
        retrieval.compute_precision_at(HIT_MASK, 0)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=12)))
def test_vectorized_ap_matches_a_loop_over_queries(hit_mask):
    relevant_counts = hit_mask.sum(axis=1) + 2
    expected = [
        sum(row[: rank + 1].mean() for rank in np.flatnonzero(row)) / relevant_count
        for row, relevant_count in zip(hit_mask, relevant_counts, strict=True)
    ]
    assert retrieval.compute_average_precisions(hit_mask, relevant_counts) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("item_count", [1, 2, 64, 5000])
def test_compute_hit_mask_matches_a_stable_argsort(item_count):
    rng = np.random.default_rng(item_count)
    distances = rng.normal(0, 50, (6, item_count)).round(1)
    relevant_mask = rng.random(distances.shape) < 0.3
    expected = np.take_along_axis(relevant_mask, np.argsort(distances, kind="stable"), 1)
    assert np.array_equal(retrieval.compute_hit_mask(distances, relevant_mask), expected)
