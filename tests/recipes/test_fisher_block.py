"""Tests of the `fisher` block, with vocabularies that are fitted on degenerate samples."""

import cv2
import numpy as np
import pytest

from foveal.descriptors.dead_leaves import generate_image
from foveal.recipes.recipe import Recipe
from tests.recipes.in_memory import extract_features, fit_vocabularies
from tests.saliency.images import make_noise_image

STANDARD_RECIPE = Recipe.from_built_in("standard")
IMAGES = [generate_image(1000 + seed)[0] for seed in range(30)]
BLACK_IMAGE = np.zeros((40, 60, 3), np.uint8)
DEGENERATE_IMAGES = [
    *(BLACK_IMAGE + level for level in (0, 128, 255)),
    *(make_noise_image(*shape) for shape in [(1, 1), (1, 200), (200, 1), (3, 2)]),
]
TRAINING_SAMPLES = {
    "one pixel": [make_noise_image(1, 1)],
    "black images": [BLACK_IMAGE] * 400,
    "five images": IMAGES[:5],
}


@pytest.fixture(scope="module", params=TRAINING_SAMPLES)
def vocabularies(request):
    return fit_vocabularies(STANDARD_RECIPE, TRAINING_SAMPLES[request.param])


def extract_fisher_vectors(vocabularies, images):
    return extract_features(STANDARD_RECIPE, vocabularies, images)["fisher"]


@pytest.mark.parametrize(
    "transform",
    [
        lambda rgb: cv2.flip(rgb, 1),
        lambda rgb: cv2.resize(rgb, (256, 171), interpolation=cv2.INTER_CUBIC),
        lambda rgb: cv2.imdecode(cv2.imencode(".jpg", rgb)[1], cv2.IMREAD_COLOR),
    ],
    ids=["mirrored", "enlarged", "jpeg"],
)
def test_fisher_block_ranks_original_first_for_transformed_image(vocabularies, transform):
    queries = extract_fisher_vectors(vocabularies, map(transform, IMAGES))
    similarities = queries @ extract_fisher_vectors(vocabularies, IMAGES).T
    assert similarities.argmax(axis=1).tolist() == list(range(len(IMAGES)))


def test_fisher_block_returns_unit_vectors_for_degenerate_images(vocabularies):
    vectors = extract_fisher_vectors(vocabularies, DEGENERATE_IMAGES)
    assert vectors.shape == (len(DEGENERATE_IMAGES), STANDARD_RECIPE.get_block("fisher").size)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)


def test_fisher_block_vector_does_not_depend_on_batch(vocabularies):
    single_vector = extract_fisher_vectors(vocabularies, IMAGES[:1])[0]
    batched_vector = extract_fisher_vectors(vocabularies, IMAGES)[0]
    np.testing.assert_allclose(single_vector, batched_vector, atol=1e-5)


def test_fisher_block_fitting_is_deterministic():
    recipe = STANDARD_RECIPE.replace(blocks=[STANDARD_RECIPE.get_block("fisher").replace(length=8)])
    first, second = (fit_vocabularies(recipe, IMAGES)["fisher"] for _ in range(2))
    assert all(np.array_equal(first[key], second[key]) for key in first)
