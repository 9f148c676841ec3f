"""Gaussian mixture models of colors, fitted deterministically (Orchard and Bouman 1991)."""

import numpy as np

from foveal.primitives.jit import kernel

COMPONENT_COUNT = 5
# The samples are mean colors of regions. This value is added to each variance, to model the
# variance of the pixels within a region.
VARIANCE_OFFSET = 1e-3


def estimate_log_density(colors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit a Gaussian mixture to weighted colors, and evaluate it at each of them.

    The component with the largest variance is split at its mean, perpendicular to its principal
    axis, until there are `COMPONENT_COUNT` components.

    Parameters
    ----------
    colors : (N, 3) array
        RGB colors in [0, 1].
    weights : (N,) array
        Non-negative sample weights. A color of weight 0 is evaluated but does not affect the fit.

    Returns
    -------
    (N,) float64 array
        The natural logarithm of the density.
    """
    colors = np.ascontiguousarray(colors, np.float64)
    total_weights, means, covariances = _fit_components(colors, weights.astype(np.float64))
    variances, axes = np.linalg.eigh(covariances)
    variances += VARIANCE_OFFSET
    whitened = (axes / np.sqrt(variances)[:, None]).mT @ (colors.T - means[..., None])
    peak_densities = (
        total_weights / total_weights.sum() / np.sqrt((2 * np.pi * variances).prod(axis=1))
    )
    # Limiting the exponent keeps the density of a distant color from underflowing to zero.
    return np.log(peak_densities @ np.exp(-np.minimum((whitened**2).sum(axis=1) / 2, 200)))


@kernel
def _fit_components(colors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the total weight, the mean and the covariance of each component."""
    total_weights, means = np.zeros(COMPONENT_COUNT), np.zeros((COMPONENT_COUNT, 3))
    covariances = np.zeros((COMPONENT_COUNT, 3, 3))
    variances, axes = np.zeros(COMPONENT_COUNT), np.zeros((COMPONENT_COUNT, 3))
    labels, parent = np.zeros(len(colors), np.int64), 0
    for child in range(COMPONENT_COUNT):
        for i in range(len(colors)):
            projection = 0.0
            for channel in range(3):
                projection += (colors[i, channel] - means[parent, channel]) * axes[parent, channel]
            labels[i] = child if (labels[i] == parent) & (projection > 0) else labels[i]
        for k in (parent, child):
            total_weights[k] = _compute_moments(
                colors, weights, labels, k, means[k], covariances[k]
            )
            variances[k] = _find_principal_axis(covariances[k], axes[k])
        for k in range(child + 1):
            parent = k if variances[k] > variances[parent] else parent
    return total_weights, means, covariances


@kernel
def _compute_moments(
    colors: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    component: int,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> float:
    """Fill `mean` and `covariance` for one component, and return its total weight."""
    total_weight = 0.0
    mean[:], covariance[:] = 0, 0
    for i in range(len(colors)):
        weight = weights[i]
        if labels[i] == component and weight > 0:
            total_weight += weight
            for row in range(3):
                mean[row] += weight * colors[i, row]
                for column in range(3):
                    covariance[row, column] += weight * colors[i, row] * colors[i, column]
    inverse_weight = 1 / total_weight if total_weight > 0 else 0.0
    for row in range(3):
        mean[row] *= inverse_weight
        for column in range(row + 1):
            value = covariance[row, column] * inverse_weight - mean[row] * mean[column]
            covariance[row, column] = covariance[column, row] = value
    return total_weight


@kernel
def _find_principal_axis(covariance: np.ndarray, axis: np.ndarray) -> float:
    """Fill `axis` by power iteration, unnormalized, and return the variance along it."""
    red, green, blue, norm = 0.8, 0.5, 0.3, 0.0
    for _ in range(8):
        for i in range(3):
            axis[i] = covariance[i, 0] * red + covariance[i, 1] * green + covariance[i, 2] * blue
        norm = np.sqrt(axis[0] ** 2 + axis[1] ** 2 + axis[2] ** 2) + 1e-30
        red, green, blue = axis[0] / norm, axis[1] / norm, axis[2] / norm
    return norm
