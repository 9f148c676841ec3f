import numpy as np

from foveal.neighbors.ann_parameters import (
    AnnSearchParameters,
    compute_recall,
    make_parameter_grid,
    select_cheapest_parameters,
)


def test_recall_counts_only_the_k_nearest_candidates():
    assert compute_recall(np.array([[1.0, 2.0]]), np.array([[3.0, np.inf, 1.0]])) == 0.5
    assert compute_recall(np.array([[1.0, 2.0]]), np.array([[2.0, 1.5, 1.0]])) == 0.5


def test_recall_matches_each_tied_candidate_to_one_neighbor():
    assert compute_recall(np.ones((1, 4)), np.array([[1.0, 1.0, 1.0, 1.0, 1.0]])) == 1
    assert compute_recall(np.ones((1, 4)), np.array([[1.0, 2.0, 2.0, 2.0]])) == 0.25


def test_parameter_grid_adapts_to_k_and_cell_count():
    grid = make_parameter_grid(k=1000, cell_count=20)
    assert {parameters.probe_count for parameters in grid} == {16, 20}
    assert {parameters.candidate_count for parameters in grid} == {2000, 4000}


def test_selection_returns_cheapest_parameters_that_reach_target_recall():
    recalls = {
        AnnSearchParameters(16, 64): 0.9,
        AnnSearchParameters(16, 128): 0.99,
        AnnSearchParameters(32, 64): 0.99,
    }
    assert select_cheapest_parameters(recalls, cell_size=10) == (32, 64)
    assert select_cheapest_parameters(recalls, cell_size=10_000) == (16, 128)


def test_selection_ignores_negligible_gains_if_target_recall_is_unreachable():
    recalls = {
        AnnSearchParameters(16, 64): 0.7,
        AnnSearchParameters(32, 64): 0.8,
        AnnSearchParameters(512, 64): 0.801,
    }
    assert select_cheapest_parameters(recalls, cell_size=100) == (32, 64)
