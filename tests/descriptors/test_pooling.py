"""Tests of image resizing and saliency-weighted pooling."""

import numpy as np
import pytest

from foveal.descriptors.pooling import compute_pooling_weights, pool_features, resize_to_area
from foveal.primitives.resize import downscale_image
from tests.saliency.images import make_noise_image

TOP_LEFT_SALIENCY = np.float32([[1, 0], [0, 0]])


def test_downscale_image_keeps_aspect_ratio_without_aliasing():
    stripes = np.tile(np.array([0, 255], np.uint8), (300, 501))
    downscaled = downscale_image(stripes, 100)
    assert downscaled.shape == (30, 100)
    assert np.ptp(downscaled) <= 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 256), (256, 1), (50, 75), (256, 256)])
def test_resize_to_area_approximates_pixel_count_for_any_shape(shape):
    height, width, _ = resize_to_area(make_noise_image(*shape), 192 * 128, multiple=8).shape
    assert height % 8 == width % 8 == 0
    assert height * width == pytest.approx(192 * 128, rel=0.06)


def test_pooling_weights_separate_foreground_from_background():
    foreground, background = compute_pooling_weights(TOP_LEFT_SALIENCY, 2, 2)
    np.testing.assert_allclose(foreground, [1, 0, 0, 0], atol=1e-3)
    np.testing.assert_allclose(background, [0, 1, 1, 1], atol=1e-3)


def test_pooling_weights_are_uniform_for_blank_map():
    weights = compute_pooling_weights(np.zeros((1, 1), np.float32), 2, 3)
    np.testing.assert_allclose(weights, [[0.5] * 6, [0.25] * 6], rtol=1e-5)


@pytest.mark.parametrize(("area", "expected"), [("foreground", 9), ("background", 1)])
def test_pool_features_averages_requested_area(area, expected):
    pooled = pool_features(np.float32([[[9, 1], [1, 1]]]), TOP_LEFT_SALIENCY, area)
    assert pooled == pytest.approx([expected], abs=0.01)
