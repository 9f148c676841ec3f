"""Saliency from the absorption time of a Markov chain, AMC (Jiang et al. 2013)."""

import cv2
import numpy as np

from foveal.saliency.frame import inside_frame
from foveal.saliency.maps import normalize_range
from foveal.saliency.regions.affinity import compute_affinities
from foveal.saliency.regions.superpixels import superpixels
from foveal.saliency.scene import Scene

SUPERPIXEL_COUNT = 300
MIN_DEGREE = 1.1  # A region of lower degree is an outlier. The self-loop contributes 1.
AMBIGUITY_THRESHOLD = 2  # At or above this, the degree-weighted absorption times are used.


@inside_frame()
def detect(scene: Scene) -> np.ndarray:
    """Score each superpixel of `scene` by the expected time until a random walk is absorbed.

    The absorbing nodes are copies of the border superpixels. Frames are found by `inside_frame`,
    not by the test in the paper.
    """
    regions = scene.shared(superpixels, SUPERPIXEL_COUNT)
    # Superpixels that face each other on opposite sides of the image also count as adjacent.
    labels, link_mask = regions.labels, regions.adjacency_mask.copy()
    link_mask[labels[0], labels[-1]] = link_mask[labels[:, 0], labels[:, -1]] = True
    weights = compute_affinities(regions, link_mask | link_mask.T)
    np.fill_diagonal(weights, 1)
    degrees = weights.sum(axis=1)

    # An outlier differs from all its neighbors. Its absorption time would dominate the map, so it
    # is excluded from the chain, and is salient if it is adjacent to a salient region.
    transient_mask, scores = degrees >= MIN_DEGREE, np.zeros(regions.count, np.float32)
    if transient_mask.any():
        total_degrees = (degrees + weights @ (regions.border_mask & transient_mask))[transient_mask]
        laplacian = np.diag(total_degrees + 1e-4) - weights[transient_mask][:, transient_mask]
        step_costs = np.stack([total_degrees, total_degrees / degrees[transient_mask]], axis=1)
        solutions = cv2.solve(laplacian, step_costs, flags=cv2.DECOMP_CHOLESKY)[1]
        times, weighted_times = map(normalize_range, solutions.T)
        scores[transient_mask] = weighted_times if _is_ambiguous(times) else times
    scores[~transient_mask & regions.adjacency_mask[:, scores > 0.3].any(axis=1)] = 1
    return regions.map_to_pixels(scores)


def _is_ambiguous(scores: np.ndarray) -> bool:
    """Return whether many `scores` are intermediate, which indicates that detection failed.

    The ambiguity ranges from 1, if all scores are near 0 or 1, to 5, if all are near 0.5.
    """
    bins = np.minimum(scores * 10, 9).astype(int)
    return np.minimum(bins + 1, 10 - bins).mean() >= AMBIGUITY_THRESHOLD
