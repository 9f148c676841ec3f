"""Fisher vectors (Perronnin, Sánchez and Mensink 2010) with weighted pooling.

Each patch is a column in every array of this module, so that the inner loops run over contiguous
memory. An "expanded patch" is the column (x, x², 1), where x is the patch after PCA. The
"statistics" of a mixture component are the sum of the expanded patches, weighted by its posteriors.
A "region" is a pooling region, such as the foreground, and is defined by a weight for each patch.
"""

from typing import NamedTuple

import numpy as np

from foveal.primitives.jit import kernel

_EM_ITERATION_COUNT = 10
# This fraction of the variance of the patches is added to every variance of the mixture.
_REGULARIZATION_FRACTION = 0.01
# The lower limit applies to a sample of blank images, whose variance is zero.
_MIN_REGULARIZATION = 1e-4
# Clipping the log odds avoids subnormal products, which are slow.
_MIN_LOG_ODDS = -30
# This is added to the squared norm for each gradient element, so that the gradient of a component
# that is far from every patch stays near zero after normalization.
_NORM_EPSILON = 0.05


class Mixture(NamedTuple):
    """A PCA basis, and a Gaussian mixture with diagonal covariances in that basis.

    Attributes
    ----------
    axes : (dimension_count, feature_count) float32 array
        The principal axes of the patches.
    origin : (dimension_count,) float32 array
        The mean patch, projected onto `axes`.
    means, variances : (component_count, dimension_count) float32 arrays
        The parameters of the components.
    log_density : (component_count, 2 * dimension_count + 1) float32 array
        The coefficients of log(prior × density) as a linear function of (x, x², 1).
    """

    axes: np.ndarray
    origin: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    log_density: np.ndarray


def fit_mixture(patches: np.ndarray, dimension_count: int, component_count: int) -> Mixture:
    """Fit a PCA basis, then a Gaussian mixture by a fixed number of seeded EM iterations.

    Parameters
    ----------
    patches : (feature_count, patch_count) float32 array
        The training patches.
    dimension_count : int
        The number of principal axes to keep.
    component_count : int
        The number of Gaussians.

    Returns
    -------
    Mixture
    """
    mean_patch = patches.mean(axis=1)
    centered = patches - mean_patch[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(centered @ centered.T / centered.shape[1])
    axes = np.ascontiguousarray(eigenvectors[:, ::-1][:, :dimension_count].T)
    origin = axes @ mean_patch
    mean_variance = eigenvalues[-dimension_count:].mean()
    regularization = max(_REGULARIZATION_FRACTION * mean_variance, _MIN_REGULARIZATION)

    expanded = _expand_patches(patches, axes, origin)
    means = np.random.default_rng(0).choice(expanded[:dimension_count].T, component_count)
    variances = np.full_like(means, mean_variance / 3 + regularization)
    log_density = _make_log_density(np.ones((component_count, 1)), means, variances)
    uniform_weights = np.ones((1, patches.shape[1]), np.float32)
    for _ in range(_EM_ITERATION_COUNT):
        [statistics] = _sum_statistics(expanded, log_density, uniform_weights)
        counts = statistics[:, -1:] + 1e-3
        means = statistics[:, :dimension_count] / counts
        mean_squares = statistics[:, dimension_count:-1] / counts
        variances = np.maximum(mean_squares - means**2, 0) + regularization
        log_density = _make_log_density(counts, means, variances)
    arrays = axes, origin, means, variances, log_density
    return Mixture(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def compute_fisher_vector(patches: np.ndarray, weights: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Compute the Fisher vector of the patches of one image for each set of pooling weights.

    The gradients of each component get a signed square root and are then scaled to unit length.
    This intra-normalization (Arandjelović and Zisserman 2013) keeps a repeated texture from
    dominating the vector.

    Parameters
    ----------
    patches : (feature_count, patch_count) float32 array
        The patches of the image.
    weights : (region_count, patch_count) float32 array
        The weight of each patch in each pooling region.
    mixture : Mixture
        The result of `fit_mixture` for this type of patch.

    Returns
    -------
    (region_count, component_count, 2 * dimension_count) float32 array
        The gradients with respect to the means, followed by those for the variances.
    """
    expanded = _expand_patches(patches, mixture.axes, mixture.origin)
    statistics = _sum_statistics(expanded, mixture.log_density, weights)
    gradients = np.empty((*statistics.shape[:2], len(expanded) - 1), np.float32)
    _compute_normalized_gradients(statistics, mixture.means, mixture.variances, gradients)
    return gradients


def _make_log_density(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return `Mixture.log_density` for components whose priors are proportional to `counts`."""
    constant = np.log(counts) - (means**2 / variances + np.log(variances)).sum(1, keepdims=True) / 2
    return np.hstack([means / variances, -0.5 / variances, constant], dtype=np.float32)


def _expand_patches(patches: np.ndarray, axes: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return (x, x², 1) for each patch, with shape (2 * dimension_count + 1, patch_count)."""
    expanded = np.empty((2 * len(axes) + 1, patches.shape[1]), np.float32)
    np.matmul(axes, patches, out=expanded[: len(axes)])
    _center_and_square(expanded, origin)
    return expanded


def _sum_statistics(
    expanded: np.ndarray, log_density: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return Σ weight × posterior × expanded patch for each region and each component."""
    posteriors = np.empty((len(weights), len(log_density), expanded.shape[1]), np.float32)
    odds = np.matmul(log_density, expanded, out=posteriors[0])
    _subtract_column_maxima(odds)
    np.exp(odds, out=odds)
    _convert_odds_to_posteriors(posteriors, weights)
    return (posteriors.reshape(-1, expanded.shape[1]) @ expanded.T).reshape(
        *posteriors.shape[:2], -1
    )


@kernel
def _center_and_square(expanded: np.ndarray, origin: np.ndarray) -> None:
    """Subtract `origin` from the x rows of `expanded`, and fill the rows for x² and 1."""
    for axis in range(len(origin)):
        values, squares, center = expanded[axis], expanded[len(origin) + axis], origin[axis]
        for patch in range(len(values)):
            value = values[patch] - center
            values[patch], squares[patch] = value, value * value
    expanded[-1] = 1


@kernel
def _subtract_column_maxima(log_odds: np.ndarray) -> None:
    """Shift each column in place so that its maximum is 0, and clip it at `_MIN_LOG_ODDS`."""
    maxima = log_odds[0].copy()
    for component in range(1, len(log_odds)):
        row = log_odds[component]
        for patch in range(len(row)):
            maxima[patch] = max(maxima[patch], row[patch])
    for component in range(len(log_odds)):
        row = log_odds[component]
        for patch in range(len(row)):
            row[patch] = max(row[patch] - maxima[patch], np.float32(_MIN_LOG_ODDS))


@kernel
def _convert_odds_to_posteriors(posteriors: np.ndarray, weights: np.ndarray) -> None:
    """Fill `posteriors[region]` with weight × posterior, from the odds in `posteriors[0]`."""
    region_count, component_count, patch_count = posteriors.shape
    totals, factors = np.zeros(patch_count, np.float32), np.empty(patch_count, np.float32)
    for component in range(component_count):
        odds = posteriors[0, component]
        for patch in range(patch_count):
            totals[patch] += odds[patch]
    # Region 0 is written last, because it holds the odds.
    for region in range(region_count - 1, -1, -1):
        for patch in range(patch_count):
            factors[patch] = weights[region, patch] / totals[patch]
        for component in range(component_count):
            odds, output = posteriors[0, component], posteriors[region, component]
            # Region 0 has a separate loop, because LLVM does not vectorize overlapping arrays.
            if region > 0:
                for patch in range(patch_count):
                    output[patch] = odds[patch] * factors[patch]
            else:
                for patch in range(patch_count):
                    odds[patch] *= factors[patch]


@kernel
def _compute_normalized_gradients(
    statistics: np.ndarray, means: np.ndarray, variances: np.ndarray, gradients: np.ndarray
) -> None:
    """Fill `gradients` with the result that `compute_fisher_vector` documents."""
    component_count, dimension_count = means.shape
    for region in range(len(statistics)):
        for component in range(component_count):
            sums, gradient = statistics[region, component], gradients[region, component]
            count = sums[-1]
            for axis in range(dimension_count):
                mean, variance = means[component, axis], variances[component, axis]
                first_order = sums[axis] - count * mean
                second_order = sums[dimension_count + axis] - mean * (sums[axis] + first_order)
                gradient[axis] = first_order / np.sqrt(variance)
                variance_gradient = second_order / variance - count
                gradient[dimension_count + axis] = variance_gradient * np.float32(0.5**0.5)
            # The squared L2 norm after the square root equals the L1 norm before it.
            squared_norm = np.float32(_NORM_EPSILON * len(gradient))
            for i in range(len(gradient)):
                squared_norm += abs(gradient[i])
            for i in range(len(gradient)):
                gradient[i] = np.copysign(np.sqrt(abs(gradient[i]) / squared_norm), gradient[i])
