import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from foveal.descriptors.signature import compute_signature, unpack_signatures
from foveal.duplicates import alignment, resampling
from foveal.duplicates.verification import verify_pairs
from tests.benchmarks.edits import EDITS, encode_edited_image
from tests.support.collections import make_image
from tests.support.scenes import make_textured_image


def compute_signatures(images):
    return unpack_signatures(
        np.array([compute_signature(np.ascontiguousarray(rgb)) for rgb in images])
    )


def has_duplicates(images):
    signatures = compute_signatures(images)
    first_indices, second_indices = np.triu_indices(len(images), 1)
    return verify_pairs(signatures[first_indices], signatures[second_indices]).any()


@pytest.mark.parametrize("edit_name", EDITS)
def test_verify_pairs_accepts_each_edit_in_either_order(edit_name):
    rng, images = np.random.default_rng(0), [make_textured_image(seed) for seed in range(5)]
    files = [
        io.BytesIO(encode_edited_image(Image.fromarray(rgb), edit_name, rng)) for rgb in images
    ]
    original_signatures = compute_signatures(images)
    edited_signatures = compute_signatures(
        np.asarray(Image.open(file).convert("RGB")) for file in files
    )
    assert verify_pairs(original_signatures, edited_signatures).all()
    assert verify_pairs(edited_signatures, original_signatures).all()


def test_verify_pairs_rejects_unrelated_and_merely_similar_images():
    assert not has_duplicates([make_textured_image(seed) for seed in range(30)])
    assert not has_duplicates([make_image(seed, (200, 40, 30)) for seed in range(30)])


def test_verify_pairs_rejects_featureless_images():
    gradient = np.broadcast_to(np.linspace(0, 1, 120)[:, None, None], (120, 160, 3))
    images = [offset + gradient * gain for offset in (0, 30, 100) for gain in (0, 20, 100)]
    assert not has_duplicates([rgb.astype(np.uint8) for rgb in images])


def test_verify_pairs_rejects_images_of_different_hues():
    gray = make_textured_image(0)[..., 1:2].astype(int)
    tints = [(40, -20, 0), (-40, 20, 0), (0, -8, 40)]  # These have about the same luma.
    assert not has_duplicates([(gray + tint).clip(0, 255).astype(np.uint8) for tint in tints])


def test_verify_pairs_rejects_an_image_with_one_replaced_region():
    modified = make_textured_image(0)
    modified[40:65, 60:90] = make_textured_image(1)[40:65, 60:90]
    assert not has_duplicates([make_textured_image(0), modified])


def test_alignment_recovers_a_mirrored_crop():
    full_thumbnail = compute_signatures([make_textured_image(0)])["luma"]
    cropped_thumbnail = compute_signatures([make_textured_image(0)[6:102, 159:31:-1]])["luma"]
    _, coarse_windows = alignment.search_windows(full_thumbnail, cropped_thumbnail)
    mirrored_windows = coarse_windows[:1, 1]
    _, windows = alignment.refine_windows(
        full_thumbnail.astype(np.float32), cropped_thumbnail.astype(np.float32), mirrored_windows
    )
    assert windows[0] == pytest.approx([-0.05, 0.1, 0.8, -0.8], abs=0.01)


def test_sample_windows_matches_scipy_cubic_spline():
    thumbnail = np.random.default_rng(0).uniform(0, 255, (32, 32))
    coordinates = resampling.compute_pixel_centers(9)
    windows = np.array([[0.1, -0.05, 0.6, -0.7]])
    rows, columns = 15.5 + 32 * (0.1 + 0.6 * coordinates), 15.5 - 32 * (0.05 + 0.7 * coordinates)
    grid = np.meshgrid(rows, columns, indexing="ij")
    expected = ndimage.map_coordinates(thumbnail, grid, prefilter=False)
    samples = resampling.sample_windows(thumbnail[None], windows, coordinates, np.zeros((1, 2)))
    assert samples[0] == pytest.approx(expected, abs=0.01)
