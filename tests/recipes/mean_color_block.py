"""An example of a new descriptor: the mean color of an image."""

import numpy as np

from foveal.recipes.block import Block, Distance, ImageContext, NamedArrays


class MeanColorBlock(Block):
    """The mean R, G and B in [0, 1], over the foreground only if `salient` is true."""

    distance: Distance = "l2"
    salient: bool = False

    @property
    def size(self) -> int:
        return 3

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        pixels = context.rgb.reshape(-1, 3)
        if self.salient and context.mask.any():
            pixels = context.rgb[context.mask]
        return pixels.mean(axis=0, dtype=np.float32) / 255
