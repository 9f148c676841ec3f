"""The training of a concept that has more labels than a Gram matrix has rows.

If the support vectors of all items do not fit in memory, keeping only the lowest margins would
mostly keep the mislabeled items. The SVM is therefore always the exact solution for a random sample
of items, and the sample grows for as long as its support vectors fit.
"""

from collections.abc import Callable

import numpy as np

from foveal.svm import gram
from foveal.svm.gram import GramMatrix
from foveal.svm.solver import EXACT_CRITERIA, BinarySvm, estimate_margins, train_binary_svm

# Support vectors may fill this fraction of the largest working set. The remainder is for items just
# outside the margin.
_MAX_SUPPORT_FRACTION = 0.7
_MIN_GROWTH_FACTOR = 1.25


def train_on_growing_sample(
    make_gram_matrix: Callable[[np.ndarray], GramMatrix], labels: np.ndarray, cost: float, seed: int
) -> tuple[GramMatrix, BinarySvm]:
    """Train an SVM on the largest random sample of labeled items whose support vectors fit.

    Parameters
    ----------
    make_gram_matrix : callable
        Returns the Gram matrix of the given rows of the training set.
    labels : ndarray of int, shape (item_count,)
        The concept's label for each row of the training set: 1, -1, or 0 for not judged.
    cost : float
        The regularization parameter C.
    seed : int
        The seed of the random samples.

    Returns
    -------
    gram_matrix : GramMatrix
        The Gram matrix of the final sample.
    svm : BinarySvm
        The exact SVM of that sample.
    """
    labeled_count = np.count_nonzero(labels)
    gram_matrix = make_gram_matrix(sample_balanced_rows(labels, gram.MAX_MATRIX_ROWS, seed))
    sample_labels = labels[gram_matrix.rows]
    margins = estimate_margins(gram_matrix, sample_labels)
    svm = train_binary_svm(gram_matrix, sample_labels, cost, EXACT_CRITERIA, margins)
    while len(gram_matrix.rows) < labeled_count:
        # The number of support vectors grows approximately as the sample size to the power 2/3.
        growth_factor = (
            _MAX_SUPPORT_FRACTION * gram.MAX_MATRIX_ROWS / len(svm.support_indices)
        ) ** 1.5
        if growth_factor < min(_MIN_GROWTH_FACTOR, labeled_count / len(gram_matrix.rows)):
            break
        gram_matrix.cached_matrix = None  # This frees memory for the matrices of the working sets.
        next_size = max(int(growth_factor * len(gram_matrix.rows)), gram.MAX_MATRIX_ROWS + 1)
        next_gram_matrix = make_gram_matrix(sample_balanced_rows(labels, next_size, seed))
        sample_labels = labels[next_gram_matrix.rows]
        sums = next_gram_matrix.compute_uncached_sums(
            gram_matrix.compute_features(svm.support_indices), svm.weights
        )
        margins = sample_labels * (sums + svm.intercept)
        next_svm = train_binary_svm(next_gram_matrix, sample_labels, cost, EXACT_CRITERIA, margins)
        if not next_svm.is_converged:
            break
        gram_matrix, svm = next_gram_matrix, next_svm
    return gram_matrix, svm


def sample_balanced_rows(labels: np.ndarray, max_size: int, seed: int) -> np.ndarray:
    """Return the ascending indices of a random sample of at most `max_size` nonzero `labels`.

    The minority class fills up to half of the sample. For the same `seed`, a larger sample contains
    every smaller one.
    """
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels))
    minority_rows, majority_rows = sorted([rows[labels[rows] > 0], rows[labels[rows] < 0]], key=len)
    minority_rows = minority_rows[: max_size // 2]
    return np.sort(np.concatenate([minority_rows, majority_rows[: max_size - len(minority_rows)]]))


def compute_odds_ratio(sample_labels: np.ndarray, all_labels: np.ndarray) -> float:
    """Return the odds of a positive in `sample_labels` divided by the odds in `all_labels`."""
    sample_odds = np.sum(sample_labels > 0) / np.sum(sample_labels < 0)
    population_odds = np.sum(all_labels > 0) / np.sum(all_labels < 0)
    return float(sample_odds / population_odds)
