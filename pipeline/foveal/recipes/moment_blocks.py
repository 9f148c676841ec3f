"""The color moment blocks of Redi and Merialdo (2011)."""

from typing import Literal

import numpy as np
from pydantic import Field

from foveal import descriptors
from foveal.recipes.block import Block, ImageContext, NamedArrays


class _GridBlock(Block):
    """A block with values for each window of an image. `grid` is the window count per side."""

    distance: Literal["l2", "cosine"] = "l2"
    grid: int = Field(5, ge=1, le=32)


class ColorMomentsBlock(_GridBlock):
    """The mean, standard deviation and skewness of R, G and B in each window."""

    @property
    def size(self) -> int:
        return 9 * self.grid**2

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        return context.shared(_compute_moments, self.grid).ravel()


class SaliencyAwareMomentsBlock(ColorMomentsBlock):
    """Color moments in which the means of each window are multiplied by its informativeness."""

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        informativeness = descriptors.moments.compute_informativeness(context.saliency, self.grid)
        moments = context.shared(_compute_moments, self.grid)
        return descriptors.moments.weight_color_means(moments, informativeness).ravel()


class InformativenessBlock(_GridBlock):
    """The informativeness γ of each window, which is its mean saliency."""

    @property
    def size(self) -> int:
        return self.grid**2

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        return descriptors.moments.compute_informativeness(context.saliency, self.grid).ravel()


def _compute_moments(context: ImageContext, grid_size: int) -> np.ndarray:
    return descriptors.moments.compute_color_moments(context.rgb, grid_size)
