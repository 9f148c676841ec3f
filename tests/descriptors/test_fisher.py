"""Tests of Gaussian mixture fitting and Fisher vector encoding."""

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

from foveal.descriptors.fisher import compute_fisher_vector, fit_mixture


def make_two_clusters():
    """Return 3-D points as columns: 1,000 around (−3, 0, 0) and 3,000 around (3, 0, 0)."""
    points = np.random.default_rng(0).normal(0, (0.5, 0.5, 0.01), (4000, 3))
    points[:, 0] += np.repeat([-3, 3], [1000, 3000])
    return points.T.astype(np.float32, order="C")


def test_fit_mixture_recovers_two_clusters():
    mixture = fit_mixture(make_two_clusters(), dimension_count=2, component_count=2)
    centers = (mixture.means + mixture.origin) @ mixture.axes
    np.testing.assert_allclose(sorted(centers.tolist()), [[-3, 0, 0], [3, 0, 0]], atol=0.06)
    np.testing.assert_allclose(mixture.variances, 0.25, atol=0.07)


def test_fisher_vector_matches_published_formula():
    rng = np.random.default_rng(1)
    training_patches = rng.standard_normal((6, 500), np.float32)
    mixture = fit_mixture(training_patches, dimension_count=4, component_count=5)
    patches, weights = rng.standard_normal((6, 70), np.float32), rng.random((2, 70), np.float32)

    points = (mixture.axes @ patches).T[:, None] - mixture.origin
    stds = np.sqrt(mixture.variances)
    log_priors = mixture.log_density[:, -1] - norm.logpdf(0, mixture.means, stds).sum(axis=1)
    posteriors = softmax(log_priors + norm.logpdf(points, mixture.means, stds).sum(axis=2), axis=1)
    z_scores = (points - mixture.means) / stds
    gradients = np.concatenate([z_scores, (z_scores**2 - 1) / 2**0.5], axis=2)
    # The subscripts are the pooling region (p), patch (n), component (c) and gradient entry (t).
    pooled = np.einsum("pn,nc,nct->pct", weights, posteriors, gradients)
    signed_roots = np.sign(pooled) * np.sqrt(np.abs(pooled))
    expected = signed_roots / np.sqrt(np.sum(signed_roots**2 + 0.05, axis=2, keepdims=True))

    actual = compute_fisher_vector(patches, weights, mixture)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_fisher_vector_distinguishes_patches_after_fitting_on_constant_patches():
    mixture = fit_mixture(np.zeros((3, 50), np.float32), dimension_count=3, component_count=4)
    patches, weights = np.ones((3, 9), np.float32), np.ones((1, 9), np.float32)
    positive_vector = compute_fisher_vector(patches, weights, mixture)
    negative_vector = compute_fisher_vector(-patches, weights, mixture)
    assert np.isfinite(positive_vector).all()
    assert not np.allclose(positive_vector, negative_vector)
