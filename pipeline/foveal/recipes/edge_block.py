"""The block of the MPEG-7 edge histogram."""

import numpy as np

from foveal import descriptors
from foveal.recipes.block import Block, Distance, ImageContext, NamedArrays


class EdgeBlock(Block):
    """The frequencies of five edge types in each window of a 4×4 grid. They do not sum to 1.

    Attributes
    ----------
    salient : bool
        Whether to multiply the values of each window by its mean saliency, as Redi and Merialdo
        (2011) propose.
    """

    distance: Distance = "chi2"
    salient: bool = False

    @property
    def size(self) -> int:
        return 80

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        histogram = descriptors.edges.compute_edge_histogram(context.gray)
        if self.salient:
            weights = descriptors.moments.compute_informativeness(context.saliency, len(histogram))
            histogram *= weights[..., None]
        return histogram.ravel()
