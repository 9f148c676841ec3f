"""The cross-validation of one concept, and the Platt scaling of its scores.

In this module, `labels` has shape (item_count,) and holds 1, -1, or 0 for not judged.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from foveal.metrics.average_precision import RankedHits
from foveal.svm.gram import GramMatrix
from foveal.svm.solver import APPROXIMATE_CRITERIA, train_binary_svm

FOLD_COUNT = 3
_MIN_SIGMOID_SLOPE = 0.1


def assign_folds(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Assign the judged items to folds that are stratified by `labels` and never divide `groups`.

    Return each item's fold index, or -1 if its label is 0. `seed` orders equivalent groups.
    """
    judged_mask = labels != 0
    _, group_indices = np.unique(groups[judged_mask], return_inverse=True)
    positive_counts = np.bincount(group_indices, labels[judged_mask] > 0)
    negative_counts = np.bincount(group_indices, labels[judged_mask] < 0)
    # Groups are assigned round-robin: those with only positives, then the mixed ones, then those
    # with only negatives. The groups of each class are then consecutive, so that even two of them
    # are in different folds.
    group_types = np.sign(negative_counts) - np.sign(positive_counts)
    tie_breakers = np.random.default_rng(seed).random(len(group_types))
    group_order = np.lexsort((tie_breakers, negative_counts, positive_counts, group_types))
    folds = np.full(len(labels), -1)
    folds[judged_mask] = np.argsort(group_order)[group_indices] % FOLD_COUNT
    return folds


def compute_held_out_scores(
    gram_matrix: GramMatrix,
    labels: np.ndarray,
    folds: np.ndarray,
    costs: Sequence[float],
    margins: np.ndarray,
) -> np.ndarray:
    """Score each judged item with SVMs that are trained on the other folds.

    Parameters
    ----------
    gram_matrix : GramMatrix
        The kernel values of the items.
    labels, folds : ndarray of int, shape (item_count,)
        The labels, and the result of `assign_folds`.
    costs : sequence of float
        The values of C, ascending.
    margins : ndarray of float, shape (item_count,)
        The initial margins for `train_binary_svm`.

    Returns
    -------
    ndarray of float32, shape (len(costs), item_count)
        The decision values. They are NaN if the item is not judged or the other folds lack a class.
    """
    held_out_scores = np.full((len(costs), len(labels)), np.nan, np.float32)
    min_margins = np.full(len(labels), np.inf)
    for fold in range(FOLD_COUNT):
        test_mask = folds == fold
        train_labels = np.where(test_mask, 0, labels)
        if not (test_mask.any() and _has_both_classes(train_labels)):
            continue
        for cost_index, cost in enumerate(costs):
            svm = train_binary_svm(gram_matrix, train_labels, cost, APPROXIMATE_CRITERIA, margins)
            held_out_scores[cost_index:, test_mask] = svm.scores[test_mask]
            # An item near the margin of an earlier SVM is probably near the margin of the next.
            margins = np.minimum(min_margins, labels * svm.scores, out=min_margins)
            # If no multiplier reaches its bound C, every larger C has the same solution.
            if np.abs(svm.weights).max() < cost:
                break
    return held_out_scores


def compute_average_precision(
    labels: np.ndarray, scores: np.ndarray, odds_ratio: float = 1
) -> float | None:
    """Return the average precision of the `scores` that are not NaN, or None if they lack a class.

    If `labels` is a sample that favors one class, `odds_ratio` corrects for it: each negative has
    `odds_ratio` times the weight of a positive.
    """
    scored_mask = ~np.isnan(scores)
    labels, scores = labels[scored_mask], scores[scored_mask]
    if not _has_both_classes(labels):
        return None
    hits = RankedHits.from_scores(scores[labels > 0], scores[labels < 0], odds_ratio)
    return hits.compute_average_precisions(np.array([np.sum(labels > 0)])).item()


def fit_sigmoid(
    labels: np.ndarray, scores: np.ndarray, odds_ratio: float = 1
) -> tuple[float, float]:
    """Fit the calibration p = 1 / (1 + exp(−(slope × score + offset))) of Platt (1999).

    Parameters
    ----------
    labels, scores : ndarray, shape (item_count,)
        The labels and the decision values. Items with a NaN score are ignored.
    odds_ratio : float
        The factor by which sampling multiplied the odds of a positive. It changes the odds equally
        at every score, so the offset compensates for it.

    Returns
    -------
    slope, offset : float
        The slope is constrained to be positive, so probabilities rank the items as scores do.
    """
    scored_mask = ~np.isnan(scores)
    positive_mask, scores = labels[scored_mask] > 0, scores[scored_mask].astype(np.float64)
    positive_count, negative_count = positive_mask.sum(), (~positive_mask).sum()
    # Smoothed targets keep a few well-separated items from producing probabilities of 0 and 1.
    positive_target = (positive_count + 1) / (positive_count + 2)
    targets = np.where(positive_mask, positive_target, 1 / (negative_count + 2))
    mean, std = scores.mean(), max(scores.std(), 1e-6)
    design_matrix = np.stack([(scores - mean) / std, np.ones(len(scores))])

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = coefficients @ design_matrix
        softplus = np.logaddexp(0, logits)
        gradient = design_matrix @ (np.exp(logits - softplus) - targets)
        return softplus.sum() - targets @ logits, gradient

    min_slope = _MIN_SIGMOID_SLOPE * std
    initial_point = [min_slope, np.log((positive_count + 1) / (negative_count + 1))]
    bounds = [(min_slope, None), (None, None)]
    slope, offset = minimize(compute_loss_and_gradient, initial_point, jac=True, bounds=bounds).x
    return slope / std, offset - slope * mean / std - np.log(odds_ratio)


def _has_both_classes(labels: np.ndarray) -> bool:
    return bool((labels > 0).any() and (labels < 0).any())
