"""The training of one binary SVM, by libsvm on a working set of probable support vectors.

An item's margin is its label (1 or -1) times its score. An item with a margin above 1 does not
affect the solution. The solution for the working set is therefore the solution for all items as
soon as no item outside the set has a margin below 1, which one matrix product verifies. Until then,
the items with the lowest margins are added to the set. This is hard-negative mining, iterated until
it converges.
"""

from typing import NamedTuple

import numpy as np
from sklearn.svm import _libsvm

from foveal.svm import gram
from foveal.svm.gram import GramMatrix

# The first working set is this multiple of the number of items with an estimated margin below
# `_NEAR_MARGIN_THRESHOLD`. It has a minimum size, because a larger set costs less than a second
# iteration.
_WORKING_SET_OVERSIZE_FACTOR = 1.5
_NEAR_MARGIN_THRESHOLD = 1.02
_MIN_WORKING_SET_SIZE = 128
# A working set of the maximum size is pruned of items that are not support vectors. Repeated
# pruning means that the support vectors do not fit.
_MAX_WORKING_SET_PRUNES = 4


class StoppingCriteria(NamedTuple):
    """The conditions under which the solver accepts a solution.

    Attributes
    ----------
    tolerance : float
        The amount by which an item may violate the optimality (KKT) conditions.
    max_violator_fraction : float
        The number of items that may exceed `tolerance`, as a fraction of the support vectors.
    """

    tolerance: float
    max_violator_fraction: float


EXACT_CRITERIA = StoppingCriteria(tolerance=1e-4, max_violator_fraction=0)
#: These suffice for scores that are used only to compare parameters and to fit a sigmoid.
APPROXIMATE_CRITERIA = StoppingCriteria(tolerance=0.05, max_violator_fraction=0.02)


class BinarySvm(NamedTuple):
    """A trained SVM, expressed in terms of the items of its Gram matrix.

    Attributes
    ----------
    support_indices : ndarray of int, shape (support_count,)
        The items that are support vectors.
    weights : ndarray of float64, shape (support_count,)
        The dual coefficients: each support vector's label times its Lagrange multiplier.
    intercept : float
        The constant term of the decision function.
    scores : ndarray of float64, shape (item_count,)
        The decision value of every item, including the items excluded from training.
    is_converged : bool
        False if the support vectors did not fit in the largest working set.
    """

    support_indices: np.ndarray
    weights: np.ndarray
    intercept: float
    scores: np.ndarray
    is_converged: bool = True


def train_binary_svm(
    gram_matrix: GramMatrix,
    labels: np.ndarray,
    cost: float,
    criteria: StoppingCriteria,
    estimated_margins: np.ndarray,
) -> BinarySvm:
    """Train an SVM on the labeled items of a Gram matrix.

    Parameters
    ----------
    gram_matrix : GramMatrix
        The kernel values of the items.
    labels : ndarray of int, shape (item_count,)
        1 for a positive, -1 for a negative and 0 to exclude the item. Both classes must occur.
    cost : float
        The regularization parameter C.
    criteria : StoppingCriteria
        The required accuracy.
    estimated_margins : ndarray of float, shape (item_count,)
        An estimate of each item's margin. It only selects the first working set.

    Returns
    -------
    BinarySvm
    """
    labeled_count = int(np.count_nonzero(labels))
    working_mask = _select_first_working_set(labels, estimated_margins)
    prune_count = 0
    while True:
        working_indices = np.flatnonzero(working_mask)
        svm = _run_libsvm(gram_matrix, labels, working_indices, cost, criteria.tolerance)
        margins = np.where(labels, labels * svm.scores, np.inf)
        violator_count = int(np.sum(margins[~working_mask] < 1 - criteria.tolerance))
        if violator_count <= criteria.max_violator_fraction * len(svm.support_indices):
            return svm
        # Items just outside the margin are added too, because some would violate the next solution.
        size = len(working_indices)
        next_size = min(size + 2 * violator_count + size // 8, 2 * size, labeled_count)
        # A margin of -inf keeps an item in the working set.
        if next_size > gram.MAX_MATRIX_ROWS:
            prune_count += 1
            if prune_count > _MAX_WORKING_SET_PRUNES:
                return svm._replace(is_converged=False)
            margins[svm.support_indices] = -np.inf
        else:
            margins[working_mask] = -np.inf
        working_mask = _select_lowest_margins(margins, next_size)


def estimate_margins(gram_matrix: GramMatrix, labels: np.ndarray) -> np.ndarray:
    """Return initial margins for `train_binary_svm`, given the same `gram_matrix` and `labels`.

    The margin is below 1 for the minority class and for the majority items most similar to it, up
    to four per minority item.
    """
    minority_label = 1 if labels.sum() <= 0 else -1
    minority_indices = np.flatnonzero(labels == minority_label)
    minority_count = len(minority_indices)
    similarities = gram_matrix.compute_weighted_sums(minority_indices, np.ones(minority_count))
    ranks = np.argsort(np.argsort(np.where(labels == -minority_label, -similarities, np.inf)))
    return np.where(labels == minority_label, 0, ranks / (4 * minority_count))


def _select_first_working_set(labels: np.ndarray, estimated_margins: np.ndarray) -> np.ndarray:
    """Return a mask of the items in or near the margin, with at least one of each class."""
    margins = np.where(labels, estimated_margins, np.inf)
    near_count = np.count_nonzero(margins < _NEAR_MARGIN_THRESHOLD)
    size = max(int(_WORKING_SET_OVERSIZE_FACTOR * near_count), _MIN_WORKING_SET_SIZE)
    for label in (1, -1):
        margins[np.argmin(np.where(labels == label, margins, np.inf))] = -np.inf
    return _select_lowest_margins(margins, min(size, int(np.count_nonzero(labels))))


def _select_lowest_margins(margins: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` lowest `margins`, limited to the largest working set."""
    count = min(count, gram.MAX_MATRIX_ROWS)
    mask = np.zeros(len(margins), bool)
    mask[np.argpartition(margins, count - 1)[:count]] = True
    return mask


def _run_libsvm(
    gram_matrix: GramMatrix,
    labels: np.ndarray,
    working_indices: np.ndarray,
    cost: float,
    tolerance: float,
) -> BinarySvm:
    # The public `SVC.fit` validates its input on each of the thousands of calls, which makes
    # training about 30% slower. The binding that it wraps reads the matrix in place and drops the
    # items of zero weight before it starts, so no call copies the matrix.
    matrix, matrix_indices = gram_matrix.get_covering_matrix(working_indices)
    classes, sample_weights = np.zeros((2, len(matrix)))
    classes[matrix_indices] = labels[working_indices] > 0
    sample_weights[matrix_indices] = 1
    _libsvm.set_verbosity_wrap(0)
    indices_in_working_set, _, _, dual_coefficients, intercepts, *_ = _libsvm.fit(
        matrix,
        classes,
        kernel="precomputed",
        C=cost,
        tol=tolerance,
        sample_weight=sample_weights,
        shrinking=False,  # The working set already excludes the items that shrinking would.
        cache_size=4 * gram.MAX_MATRIX_ROWS**2 / 2**20,  # This many MiB hold all float32 columns.
    )
    support_indices = working_indices[indices_in_working_set]
    # libsvm assigns high scores to its first class, the negatives, so the signs are reversed.
    weights, intercept = -dual_coefficients[0], -float(intercepts[0])
    scores = gram_matrix.compute_weighted_sums(support_indices, weights) + intercept
    return BinarySvm(support_indices, weights, intercept, scores)
