"""The histogram blocks of Chen et al.: hue, saturation, local binary patterns and visual words."""

from typing import Literal

import numpy as np
from pydantic import Field

from foveal import descriptors
from foveal.recipes.block import Area, Block, Distance, ImageContext, NamedArrays

_MAX_SAMPLED_KEYPOINTS_PER_IMAGE = 100
# Indexes store the cluster centers under this key, so its spelling must not change.
_CENTERS_KEY = "centres"


class _AreaBlock(Block):
    """A histogram over one `area` of an image: its foreground, its background or all of it."""

    distance: Distance = "chi2"
    area: Area = "whole"


class ChannelHistogramBlock(_AreaBlock):
    """A histogram of the channel that `descriptor` names. `bins` is the count of equal bins."""

    bins: int = Field(40, ge=2, le=256)

    @property
    def size(self) -> int:
        return self.bins

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        counts = context.shared(_count_channel_levels, self.descriptor)
        return descriptors.histograms.compute_area_histogram(counts, self.area, self.bins)


class LbpBlock(ChannelHistogramBlock):
    """A histogram of the local binary patterns (8 neighbors, radius 1) of the HSV value channel."""

    bins: Literal[256] = 256


class VisualWordsBlock(_AreaBlock):
    """A histogram of SIFT features over visual words. `words` is the count of k-means centers."""

    words: int = Field(30, ge=2, le=4096)

    # The paper also fits its vocabulary on 200 images.
    sample_image_counts = (200,)

    @property
    def size(self) -> int:
        return self.words

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        coordinates, features = context.shared(_extract_sift_features)
        foreground_mask = context.mask[*coordinates.T]
        counts = descriptors.words.count_words(features, foreground_mask, vocabulary[_CENTERS_KEY])
        return descriptors.histograms.compute_area_histogram(counts, self.area, self.words)

    def sample_rows(
        self, context: ImageContext, vocabulary: NamedArrays, round_index: int
    ) -> NamedArrays:
        _, features = context.shared(_extract_sift_features)
        shuffled = np.random.default_rng(0).permutation(features)
        return {"features": shuffled[:_MAX_SAMPLED_KEYPOINTS_PER_IMAGE]}

    def fit(self, samples: NamedArrays, vocabulary: NamedArrays, round_index: int) -> NamedArrays:
        return {_CENTERS_KEY: descriptors.words.fit_words(samples["features"], self.words)}


def _count_channel_levels(context: ImageContext, channel_name: str) -> np.ndarray:
    channel = descriptors.histograms.extract_channel(context.hsv_planes, channel_name)
    return descriptors.histograms.count_levels(channel, context.mask)


def _extract_sift_features(context: ImageContext) -> tuple[np.ndarray, np.ndarray]:
    return descriptors.words.extract_sift_features(context.rgb)
