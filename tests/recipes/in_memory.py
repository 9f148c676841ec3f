"""Vocabulary fitting and feature extraction for images in memory, without an index."""

import numpy as np

from foveal.recipes.extractor import FeatureExtractor
from foveal.recipes.image_context import ImageContext


def fit_vocabularies(recipe, images):
    """Return the vocabularies of `recipe` by key. Each round samples a prefix of `images`."""
    vocabularies = {}
    for block in recipe.computed_blocks:
        if block.vocabulary_key in vocabularies:
            continue
        vocabulary = vocabularies[block.vocabulary_key] = block.load_pretrained_arrays()
        for round_index, sample_size in enumerate(block.sample_image_counts):
            rows = [
                block.sample_rows(ImageContext(rgb, recipe), vocabulary, round_index)
                for rgb in images[:sample_size]
            ]
            samples = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
            vocabulary |= block.fit(samples, vocabulary, round_index)
    return vocabularies


def extract_features(recipe, vocabularies, images):
    """Return an (image_count, size) array for each block of `recipe`, by block name."""
    extractor = FeatureExtractor(recipe, vocabularies)
    for rgb in images:
        extractor.add_image(rgb)
    return extractor.get_blocks()
