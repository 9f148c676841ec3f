"""The block that duplicate detection compares."""

import numpy as np
from pydantic import Field

from foveal import descriptors
from foveal.recipes.block import Block, Distance, ImageContext, NamedArrays


class SignatureBlock(Block):
    """A packed thumbnail. Distances between packed values are meaningless, so its weight is 0."""

    distance: Distance = "l2"
    weight: float = Field(0.0, ge=0, le=0)

    @property
    def size(self) -> int:
        return 368

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        return descriptors.signature.compute_signature(context.rgb)
