"""Comparisons of each optimized algorithm with a direct implementation or a known result."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, optimize
from skimage.morphology import reconstruction

from foveal.primitives.resize import resize_image
from foveal.saliency.boosting import SVM_C, compute_boosted_scores, fit_svm
from foveal.saliency.detectors import graph_based, spectral_residual
from foveal.saliency.detectors.minimum_barrier import compute_barrier_distance
from foveal.saliency.low_rank import recover_object
from foveal.saliency.maps import normalize_range
from foveal.saliency.min_cut import CutGraph
from foveal.saliency.mixture import VARIANCE_OFFSET, estimate_log_density
from foveal.saliency.morphology import smooth_by_reconstruction
from foveal.saliency.scene import Scene
from tests.saliency.images import make_disk_image, make_noise_image

RANDOM_GENERATORS = st.integers(0, 10**6).map(np.random.default_rng)


def test_spectral_residual_matches_formula_with_explicit_phase():
    scene = Scene(make_disk_image(128, 128)[0] // 2 + make_noise_image(128, 128) // 2)
    spectrum = np.fft.fft2(scene.gray)
    log_amplitude = np.log(np.abs(spectrum))
    residual = log_amplitude - ndimage.uniform_filter(log_amplitude, 3, mode="wrap")
    energy = np.abs(np.fft.ifft2(np.exp(residual + 1j * np.angle(spectrum)))) ** 2
    smoothed = ndimage.gaussian_filter(energy.reshape(32, 4, 32, 4).mean((1, 3)), 2, mode="mirror")
    expected = normalize_range(resize_image(smoothed, 128, 128))
    np.testing.assert_allclose(spectral_residual.detect(scene), expected, atol=2e-3)


def test_barrier_distance_is_independent_of_path_length():
    # A square ring differs from the uniform background by 30, 0 and 10 in the three channels.
    image = np.full((11, 11, 3), 50, np.uint8)
    image[2:9, 2:9], image[3:8, 3:8] = (80, 50, 40), 50
    expected = np.pad(np.full((7, 7), 30 + 0 + 10), 2)
    np.testing.assert_array_equal(compute_barrier_distance(image), expected)
    image[8, 5] = 50  # A gap in the ring connects its interior to the border.
    assert not compute_barrier_distance(image)[3:8, 3:8].any()


def test_smooth_by_reconstruction_approximates_converged_reconstruction():
    image = cv2.resize(make_noise_image(5, 6)[..., 0], (36, 30), interpolation=cv2.INTER_CUBIC)
    cross = ndimage.generate_binary_structure(2, 1)
    morphological_opening = reconstruction(ndimage.grey_erosion(image, 5), image, footprint=cross)
    expected = reconstruction(
        ndimage.grey_dilation(morphological_opening, 5),
        morphological_opening,
        "erosion",
        footprint=cross,
    )
    np.testing.assert_allclose(smooth_by_reconstruction(image, 5), expected, atol=1)


def compute_stationary_distribution(weights):
    """Iterate the Markov chain whose transition probabilities are proportional to `weights`."""
    transition = weights / weights.sum(axis=1, keepdims=True)
    return np.linalg.matrix_power(transition, 4096).mean(axis=0)


def test_gbvs_matches_iterated_markov_chains(monkeypatch):
    rgb = make_noise_image(8, 32)
    feature = rgb[..., 0].astype(np.float32)
    monkeypatch.setattr(graph_based, "_compute_feature_maps", lambda scene: [(feature, 0)])
    activation_weights, normalization_weights = np.float64(graph_based._get_spatial_weights(8, 32))
    dissimilarities = np.abs(feature.reshape(-1, 1) - feature.ravel())
    activation = compute_stationary_distribution(dissimilarities * activation_weights)
    normalized_activation = compute_stationary_distribution(
        activation * normalization_weights
    ).reshape(8, 32)
    taper = np.outer(graph_based._make_taper(8), graph_based._make_taper(32))
    expected = normalize_range(cv2.GaussianBlur(normalized_activation * taper, (0, 0), 0.64))
    np.testing.assert_allclose(graph_based.detect(Scene(rgb)), expected, atol=0.01)


def shrink_singular_values(matrix, threshold):
    left_vectors, singular_values, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    return left_vectors * np.maximum(singular_values - threshold, 0) @ right_vectors


def run_admm(matrix, background_weight=0.7, penalty_growth=1.2):
    """Return the object component of `matrix` after 100 iterations of the published solver."""
    background, multiplier, penalty = np.zeros_like(matrix), np.zeros_like(matrix), 1.0
    for _ in range(100):
        shifted = matrix + multiplier / penalty
        foreground = shrink_singular_values(shifted - background, 1 / penalty)
        background = shrink_singular_values(shifted - foreground, background_weight / penalty)
        multiplier += penalty * (matrix - foreground - background)
        penalty *= penalty_growth
    return foreground


@given(RANDOM_GENERATORS, st.integers(1, 300))
def test_recover_object_matches_admm_limit(rng, region_count):
    shared_scores = rng.random((region_count, 1))
    region_means = np.clip(shared_scores + rng.normal(0, 0.2, (region_count, 7)), 0, 1)
    np.testing.assert_allclose(recover_object(region_means), run_admm(region_means), atol=1e-4)


@given(RANDOM_GENERATORS, st.integers(1, 11))
def test_min_cut_matches_exhaustive_search(rng, node_count):
    edges = np.array(np.triu(rng.random((node_count, node_count)) < 0.4, 1).nonzero())
    penalties, gains = rng.integers(0, 6, edges.shape[1]), rng.integers(-9, 10, node_count)

    def compute_objective(labels):
        return labels @ gains - (labels[..., edges[0]] != labels[..., edges[1]]) @ penalties

    all_labelings = np.arange(2**node_count)[:, None] >> np.arange(node_count) & 1
    foreground_mask = CutGraph(node_count, edges, penalties).find_foreground(gains)
    assert compute_objective(foreground_mask) == compute_objective(all_labelings).max()


def test_fit_svm_approaches_dual_optimum():
    rng = np.random.default_rng(0)
    targets = np.resize(np.float32([1, -1]), 40)
    points = rng.normal(size=(40, 2)) + targets[:, None] / 2
    gram = (np.exp(-((points[:, None] - points) ** 2).sum(axis=2)) + 1).astype(np.float32)

    def compute_loss(coefficients):
        return coefficients @ gram @ coefficients / 2 - coefficients @ targets

    bounds = [sorted((0, SVM_C * target)) for target in targets]
    expected_loss = optimize.minimize(compute_loss, np.zeros(40), bounds=bounds).fun
    assert compute_loss(fit_svm(gram, targets)) == pytest.approx(expected_loss, rel=0.01)


def test_boosting_selects_informative_feature():
    rng = np.random.default_rng(0)
    targets = np.resize(np.float32([1, -1]), 200)
    random_feature, informative_feature = rng.normal(size=(2, 200, 3)).astype(np.float32)
    informative_feature += 2 * targets[:, None]
    features = [random_feature, informative_feature]
    scores = compute_boosted_scores(features, np.arange(60), targets[:60])
    assert (np.sign(scores) == targets)[60:].mean() > 0.97


def test_mixture_assigns_one_component_per_distinct_color():
    colors = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0.5, 0.5, 0.5]])
    densities = np.exp(estimate_log_density(colors, np.array([1, 2, 3, 4, 0])))
    peak_density = (2 * np.pi * VARIANCE_OFFSET) ** -1.5
    np.testing.assert_allclose(densities / peak_density, [0.1, 0.2, 0.3, 0.4, 0], atol=1e-6)
