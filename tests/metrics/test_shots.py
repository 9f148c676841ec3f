import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from foveal.metrics.shots import score_boundaries


def test_score_boundaries_matches_each_transition_once_within_the_tolerance():
    metrics = score_boundaries([12, 33, 50, 55], [(10, 10), (30, 30), (48, 60)])
    expected_ratios = {"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7}
    expected_counts = {"correct": 2, "found": 4, "transitions": 3}
    assert metrics == pytest.approx(expected_ratios | expected_counts)


def test_score_boundaries_accepts_empty_input():
    assert score_boundaries([], [])["f1"] == 1
    assert score_boundaries([], [(5, 5)])["f1"] == score_boundaries([5], [])["f1"] == 0


@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=8),
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10)), min_size=1, max_size=8),
)
def test_score_boundaries_finds_a_maximum_matching(boundaries, starts_and_lengths):
    transitions = [(start, start + length) for start, length in starts_and_lengths]
    within_tolerance_mask = np.array(
        [[first - 2 <= frame <= last + 2 for frame in boundaries] for first, last in transitions]
    )
    assignment = linear_sum_assignment(within_tolerance_mask, maximize=True)
    expected = within_tolerance_mask[assignment].sum()
    assert score_boundaries(boundaries, transitions)["correct"] == expected
