"""Tests of the dense color and gradient patch descriptors."""

import numpy as np

from foveal.descriptors.patches import extract_dense_patches
from tests.saliency.images import make_noise_image


def make_gray_rgb(luma):
    return np.dstack([luma] * 3).astype(np.uint8)


def test_fine_patches_match_angle_based_reference():
    luma = make_noise_image(128, 192)[..., 0]
    padded = np.pad(luma.astype(float), 1, "edge")
    dy, dx = (2 * gradient[1:-1, 1:-1] for gradient in np.gradient(padded))
    angle_offsets = np.arctan2(dy, dx) - np.arange(8)[:, None, None] * np.pi / 4
    angular_distances = np.abs(np.angle(np.exp(1j * angle_offsets)))
    # By the law of sines, these are a vector's components along two directions 45° apart.
    sines = np.sin(np.maximum(np.pi / 4 - angular_distances, 0))
    components = np.hypot(dy, dx) * sines / np.sin(np.pi / 4)
    cells = np.sqrt(components.reshape(8, 32, 4, 48, 4).mean(axis=(2, 4)))

    fine_patches = extract_dense_patches(make_gray_rgb(luma))["fine"]

    for row, column in np.ndindex(fine_patches.shape[1:]):
        patch = cells[:, 2 * row : 2 * row + 2, column : column + 2]
        # A patch is mirrored if its second diagonal is stronger than its first.
        if patch[[1, 5]].sum() < patch[[3, 7]].sum():
            patch = patch[[4, 3, 2, 1, 0, 7, 6, 5], :, ::-1]
        expected = patch.ravel() / np.sqrt(np.sum(patch**2) + 4)
        np.testing.assert_allclose(fine_patches[:-1, row, column], expected, atol=1e-3)


def test_color_patches_contain_cell_moments_and_vertical_coordinate():
    luma = make_noise_image(128, 192)[..., 0]
    cells = luma.reshape(32, 4, 48, 4)
    patches = extract_dense_patches(make_gray_rgb(luma))["colour"]
    np.testing.assert_allclose(patches[0], cells.mean(axis=(1, 3)) / 255, rtol=1e-5)
    np.testing.assert_allclose(patches[3], 0.1 * np.log(cells.var(axis=(1, 3)) + 4), rtol=1e-4)
    assert not patches[1:3].any()
    assert (np.diff(patches[6], axis=0) > 0).all()


def test_color_patches_of_red_image_have_positive_cr_and_negative_cb():
    patches = extract_dense_patches(np.full((9, 9, 3), (255, 0, 0), np.uint8))["colour"]
    np.testing.assert_allclose(patches[1:3, 0, 0], [1, -((43 / 128) ** 0.5)], atol=0.01)


def test_dense_patches_are_invariant_to_mirroring():
    rgb = make_noise_image(128, 192)
    mirrored_patches = extract_dense_patches(rgb[:, ::-1].copy())
    for patch_type, patches in extract_dense_patches(rgb).items():
        np.testing.assert_allclose(mirrored_patches[patch_type][..., ::-1], patches, atol=1e-3)
