"""The block of saliency-weighted Fisher vectors, the main block of the `standard` recipe."""

from typing import Literal

import numpy as np
from pydantic import Field

from foveal import descriptors
from foveal.recipes.block import Block, ImageContext, NamedArrays

# PCA reduces each type of patch to this many dimensions.
_DIMENSION_COUNTS = {"colour": 7, "fine": 24, "medium": 24, "coarse": 16}
_COMPONENT_COUNT = 32
_SAMPLED_PATCHES_PER_IMAGE = 150
# The mixtures are always fitted on some synthetic images too, in case every real image is
# grayscale or blank.
_SYNTHETIC_IMAGE_COUNT = 12
# Indexes store each array of a mixture under the key "{patch_type}_{suffix}", so neither part may
# change. The suffixes are in the order of the fields of `Mixture`.
_MIXTURE_KEY_SUFFIXES = "axes", "origin", "means", "variances", "log_density"


class FisherBlock(Block):
    """Fisher vectors of dense patches, pooled over foreground and background, then projected.

    The first round of fitting estimates a Gaussian mixture for each type of patch. The second
    round estimates the projection.

    Attributes
    ----------
    length : int
        The length of the vector after the projection.
    """

    distance: Literal["cosine", "l2"] = "cosine"
    length: int = Field(128, ge=8, le=512)

    sample_image_counts = (200, 1500)

    @property
    def size(self) -> int:
        return self.length

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        return _encode_image(context.rgb, context.saliency, vocabulary)

    def project_vectors(self, vectors: np.ndarray, vocabulary: NamedArrays) -> np.ndarray:
        return descriptors.projection.apply_projection(vectors, vocabulary)

    def sample_rows(
        self, context: ImageContext, vocabulary: NamedArrays, round_index: int
    ) -> NamedArrays:
        if round_index == 0:
            return _sample_patches(context.rgb)
        return {"vectors": self.extract_features(context, vocabulary)[None].astype(np.float16)}

    def fit(self, samples: NamedArrays, vocabulary: NamedArrays, round_index: int) -> NamedArrays:
        if round_index == 0:
            return _fit_mixtures(samples)
        vectors = descriptors.projection.remove_duplicate_rows(samples["vectors"])
        # A small sample is padded with synthetic images to three vectors per output dimension.
        synthetic_count = max(0, 3 * self.length - len(vectors))
        synthetic_vectors = np.empty((synthetic_count, vectors.shape[1]), np.float32)
        for seed in range(synthetic_count):
            rgb, saliency = descriptors.dead_leaves.generate_image(seed)
            synthetic_vectors[seed] = _encode_image(rgb, saliency, vocabulary)
        return descriptors.projection.fit_projection(vectors, synthetic_vectors, self.length)


def _encode_image(rgb: np.ndarray, saliency: np.ndarray, vocabulary: NamedArrays) -> np.ndarray:
    """Return the concatenated Fisher vectors of all patch types, before the projection."""
    vectors = []
    for patch_type, patch_grid in descriptors.patches.extract_dense_patches(rgb).items():
        arrays = [vocabulary[f"{patch_type}_{suffix}"] for suffix in _MIXTURE_KEY_SUFFIXES]
        mixture = descriptors.fisher.Mixture(*arrays)
        weights = descriptors.pooling.compute_pooling_weights(saliency, *patch_grid.shape[1:])
        patches = patch_grid.reshape(len(patch_grid), -1)
        vectors.append(descriptors.fisher.compute_fisher_vector(patches, weights, mixture))
    return np.concatenate(vectors, axis=None)


def _sample_patches(rgb: np.ndarray) -> NamedArrays:
    """Return a seeded random sample of each type of patch, with one patch per row."""
    rng = np.random.default_rng(0)
    return {
        patch_type: rng.choice(patches.reshape(len(patches), -1).T, _SAMPLED_PATCHES_PER_IMAGE)
        for patch_type, patches in descriptors.patches.extract_dense_patches(rgb).items()
    }


def _fit_mixtures(real_samples: NamedArrays) -> NamedArrays:
    """Fit a mixture to each type of patch, and return its arrays under their stored keys."""
    samples = [real_samples]
    for seed in range(_SYNTHETIC_IMAGE_COUNT):
        samples.append(_sample_patches(descriptors.dead_leaves.generate_image(seed)[0]))
    vocabulary: NamedArrays = {}
    for patch_type, dimension_count in _DIMENSION_COUNTS.items():
        patches = np.concatenate([sample[patch_type] for sample in samples]).T.copy()
        mixture = descriptors.fisher.fit_mixture(patches, dimension_count, _COMPONENT_COUNT)
        for suffix, array in zip(_MIXTURE_KEY_SUFFIXES, mixture, strict=True):
            vocabulary[f"{patch_type}_{suffix}"] = array
    return vocabulary
