"""Fitting of block weights, so that relevant items are ranked first.

The loss is that of neighborhood components analysis (Goldberger et al. 2004). A query selects an
item with a probability proportional to exp(−fused distance), and the loss is the negative log
probability that the selected item is relevant.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import stdtrit

from foveal.metrics.retrieval import compute_precision_at

# The L2 penalty keeps the weights finite, and near the initial ones if there are few queries.
_L2_PENALTY = 1.0
# The sum of the weights acts as an inverse temperature. This is a typical sum after fitting.
_INITIAL_WEIGHT_SUM = 5.0
_CONFIDENCE_LEVEL = 0.975


class LabeledDistances(NamedTuple):
    """Block distances with ground truth. Each query has a relevant and an irrelevant item."""

    z_scores: np.ndarray  #: (queries, blocks, items) float32: z-normalized block distances
    relevance: np.ndarray  #: (queries, items) int8: 1 relevant, -1 irrelevant, 0 not ranked

    def fuse_distances(self, weights: np.ndarray) -> np.ndarray:
        """Return (queries, items) distances under block `weights`, infinite where not ranked."""
        return np.where(self.relevance != 0, weights.astype(np.float32) @ self.z_scores, np.inf)

    def compute_precisions(self, weights: np.ndarray, k: int) -> np.ndarray:
        """Return each query's precision among its `k` nearest items under block `weights`."""
        nearest_indices = np.argpartition(self.fuse_distances(weights), k - 1, axis=1)[:, :k]
        return compute_precision_at(
            np.take_along_axis(self.relevance, nearest_indices, axis=1) > 0, k
        )


def fit_weights(training_distances: LabeledDistances, initial_weights: np.ndarray) -> np.ndarray:
    """Minimize the regularized loss of `training_distances` with L-BFGS-B.

    Parameters
    ----------
    training_distances : LabeledDistances
    initial_weights : (blocks,) ndarray
        Non-negative weights that sum to 1. They are the starting point and the center of the L2
        penalty, and they are returned if every fitted weight is 0.

    Returns
    -------
    (blocks,) ndarray
        Non-negative weights that sum to 1.
    """
    query_count = len(training_distances.z_scores)
    prior_weights = _INITIAL_WEIGHT_SUM * initial_weights

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the mean loss per query and its gradient with respect to `weights`."""
        fused_distances = training_distances.fuse_distances(weights)
        log_sums, probabilities = _compute_softmin(fused_distances)
        relevant_distances = np.where(training_distances.relevance > 0, fused_distances, np.inf)
        relevant_log_sums, relevant_probabilities = _compute_softmin(relevant_distances)
        gradients = (
            training_distances.z_scores @ (relevant_probabilities - probabilities)[..., None]
        )
        offset = weights - prior_weights
        loss = np.sum(log_sums - relevant_log_sums, dtype=float) + _L2_PENALTY * offset @ offset / 2
        gradient = gradients.sum(axis=(0, 2), dtype=float) + _L2_PENALTY * offset
        return loss / query_count, gradient / query_count

    bounds, options = [(0, None)] * len(initial_weights), {"maxfun": 60, "ftol": 1e-5}
    weights = minimize(compute_loss, prior_weights, jac=True, bounds=bounds, options=options).x
    return weights / weights.sum() if weights.any() else initial_weights


def is_significant_gain(gains: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether the mean gain is positive, by a one-sided t-test at the 2.5% level.

    Parameters
    ----------
    gains : (queries,) ndarray
        The change in each query's precision.
    groups : (queries,) ndarray
        The group of each query, with at least two distinct values. The standard error is
        cluster-robust: the queries of one group count as one observation.
    """
    residuals = np.bincount(np.unique(groups, return_inverse=True)[1], gains - gains.mean())
    group_count = len(residuals)
    standard_error = np.sqrt(residuals @ residuals * group_count / (group_count - 1)) / len(gains)
    return bool(gains.mean() > stdtrit(group_count - 1, _CONFIDENCE_LEVEL) * standard_error)


def _compute_softmin(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log Σ exp(−distances) for each row, and exp(−distances) divided by that sum."""
    minima = distances.min(axis=1, keepdims=True)
    probabilities = np.exp(minima - distances)
    totals = probabilities.sum(axis=1, keepdims=True)
    probabilities /= totals
    return np.log(totals) - minima, probabilities
