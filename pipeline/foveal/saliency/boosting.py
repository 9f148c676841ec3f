"""Multiple kernel boosting: small support vector machines combined by AdaBoost."""

from collections.abc import Iterator, Sequence

import numpy as np

from foveal.primitives.jit import kernel

SVM_C = 1.0  # This is the upper bound C of the dual coefficients.
MAX_EPOCHS = 20
CONVERGENCE_TOLERANCE = 0.05  # This applies to the largest change of a decision value per epoch.


def compute_boosted_scores(
    features: Sequence[np.ndarray], train_indices: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Train a boosted ensemble of SVMs on M of N samples, and score all N.

    Parameters
    ----------
    features : sequence of (N, D) float32 arrays
        The feature types, whose dimensions D may differ. Each gets one SVM per kernel function.
    train_indices : (M,) int array
        The indices of the training samples.
    targets : (M,) float32 array
        Their classes, as +1 or −1.

    Returns
    -------
    (N,) float32 array
        The decision values, which are positive for the class +1.
    """
    grams = (gram for feature in features for gram in _compute_grams(feature, train_indices))
    decisions = np.array([fit_svm(gram.take(train_indices, 1), targets) @ gram for gram in grams])
    margins = decisions[:, train_indices] * targets
    correct, incorrect = np.maximum(margins, 0), np.maximum(-margins, 0)
    sample_weights = np.full(len(targets), 1 / len(targets), np.float32)
    svm_weights = np.zeros(len(decisions), np.float32)
    for _ in decisions:
        alphas = np.log((correct @ sample_weights + 1e-3) / (incorrect @ sample_weights + 1e-3)) / 2
        alphas[svm_weights > 0] = 0  # Each SVM is selected at most once.
        selected_index = alphas.argmax()
        if alphas[selected_index] <= 0:
            break
        svm_weights[selected_index] = alphas[selected_index]
        sample_weights *= np.exp(-alphas[selected_index] * np.clip(margins[selected_index], -1, 1))
        sample_weights /= sample_weights.sum()
    # Clipping prevents one SVM from dominating on a sample far from its decision boundary.
    return svm_weights @ np.clip(decisions, -1.5, 1.5)


@kernel
def fit_svm(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Train an SVM by dual coordinate descent (Hsieh et al. 2008).

    Parameters
    ----------
    gram : (M, M) float32 array
        The C-contiguous kernel matrix. There is no separate bias, so the kernel function must
        include a constant term of 1.
    targets : (M,) float32 array
        The classes, as +1 or −1.

    Returns
    -------
    (M,) float32 array
        The dual coefficients, multiplied by `targets`.
    """
    coefficients, decisions = np.zeros(len(targets), np.float32), np.zeros(len(targets), np.float32)
    for _ in range(MAX_EPOCHS):
        max_change = 0.0
        for i in range(len(targets)):
            gram_row, target = gram[i], targets[i]
            unclipped = coefficients[i] + (target - decisions[i]) / gram_row[i]
            change = np.float32(target * min(max(target * unclipped, 0), SVM_C) - coefficients[i])
            if change != 0:
                coefficients[i] += change
                max_change = max(max_change, abs(change) * gram_row[i])
                for j in range(len(gram_row)):
                    decisions[j] += change * gram_row[j]
        if max_change < CONVERGENCE_TOLERANCE:
            break
    return coefficients


def _compute_grams(feature: np.ndarray, train_indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the (M, N) linear, quadratic and Gaussian kernel matrices of one feature type."""
    centered = feature - feature.mean(axis=0)
    squared_norms = (centered**2).sum(axis=1)
    variance = squared_norms.mean() + 1e-6
    products = centered[train_indices] @ centered.T / variance
    yield products + 1
    yield (products / 2 + 1) ** 2
    norm_sums = (squared_norms[train_indices, None] + squared_norms) / variance
    yield np.exp(-np.minimum(norm_sums - 2 * products, 30)) + 1
