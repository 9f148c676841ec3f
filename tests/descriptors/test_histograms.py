"""Tests of the histograms of channel levels, local binary patterns and visual words."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from foveal.descriptors.histograms import compute_area_histogram, count_levels
from foveal.descriptors.words import count_words, extract_sift_features, fit_words
from foveal.primitives.lbp import compute_lbp_codes
from foveal.primitives.resize import resize_image


def compute_reference_histogram(levels):
    return np.histogram(levels, 40, (0, 256))[0] / levels.size


@given(st.integers(1, 60), st.integers(1, 60))
def test_lbp_codes_match_numpy_reference(height, width):
    channel = np.random.default_rng(width).integers(0, 4, (height, width), np.uint8)
    padded = np.pad(channel, 1, "edge")
    clockwise_offsets = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]
    expected = np.zeros((height, width), int)
    for bit, (y, x) in enumerate(clockwise_offsets):
        expected[padded[y : y + height, x : x + width] >= channel] += 2**bit
    assert (compute_lbp_codes(channel) == expected).all()


@pytest.mark.parametrize("area", ["whole", "foreground", "background"])
def test_area_histogram_matches_numpy_and_uses_whole_image_for_empty_area(area):
    rng = np.random.default_rng(0)
    channel, mask = rng.integers(0, 256, (30, 41), np.uint8), rng.random((30, 41)) < 0.3
    levels = {"whole": channel, "foreground": channel[mask], "background": channel[~mask]}[area]
    actual = compute_area_histogram(count_levels(channel, mask), area, 40)
    np.testing.assert_allclose(actual, compute_reference_histogram(levels), atol=1e-6)

    empty_area_mask = np.full(mask.shape, area == "background")
    actual = compute_area_histogram(count_levels(channel, empty_area_mask), area, 40)
    np.testing.assert_allclose(actual, compute_reference_histogram(channel), atol=1e-6)


def test_count_words_assigns_keypoints_of_textured_region_to_nearest_centers():
    texture = np.random.default_rng(0).integers(0, 256, (15, 15, 3), np.uint8)
    rgb = np.full((90, 200, 3), 128, np.uint8)
    rgb[15:75, 120:180] = resize_image(texture, 60, 60)

    coordinates, descriptors = extract_sift_features(rgb)
    assert len(coordinates) > 10
    assert (coordinates[:, 1] > 100).all()

    centers, foreground_mask = fit_words(descriptors, 4), coordinates[:, 0] < 45
    word_indices = cdist(descriptors, centers).argmin(axis=1)
    expected = [
        np.bincount(word_indices[mask], minlength=4) for mask in (~foreground_mask, foreground_mask)
    ]
    assert (count_words(descriptors, foreground_mask, centers) == expected).all()


def test_word_histogram_is_uniform_without_keypoints():
    _, empty_descriptors = extract_sift_features(np.zeros((1, 1, 3), np.uint8))
    counts = count_words(empty_descriptors, np.zeros(0, bool), fit_words(empty_descriptors, 30))
    assert compute_area_histogram(counts, "foreground", 30) == pytest.approx(1 / 30)
