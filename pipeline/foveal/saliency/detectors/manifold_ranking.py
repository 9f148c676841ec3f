"""Saliency by graph-based manifold ranking, MR (Yang et al. 2013)."""

import cv2
import numpy as np

from foveal.saliency.frame import inside_frame
from foveal.saliency.maps import normalize_range
from foveal.saliency.regions.affinity import build_closed_loop_graph
from foveal.saliency.scene import Scene

SUPERPIXEL_COUNT = 200
DIFFUSION_WEIGHT = 0.99  # This is the paper's α.


@inside_frame()
def detect(scene: Scene) -> np.ndarray:
    """Rank the superpixels of `scene` in two stages.

    The first stage uses each side of the image as a background query. The second uses the
    superpixels that scored at least the mean in the first stage as a foreground query.
    """
    regions, weights = scene.shared(build_closed_loop_graph, SUPERPIXEL_COUNT)
    laplacian = np.diag(weights.sum(axis=1) + 1e-5) - DIFFUSION_WEIGHT * weights
    relevance = cv2.invert(laplacian, flags=cv2.DECOMP_CHOLESKY)[1]
    np.fill_diagonal(relevance, 0)  # Otherwise each query superpixel would rank itself first.
    side_masks = regions.border_counts.T > 0
    scores = np.prod([1 - normalize_range(relevance @ mask) for mask in side_masks], axis=0)
    return regions.map_to_pixels(normalize_range(relevance @ (scores >= scores.mean())))
