"""SaliencyCut (Cheng et al. 2015): GrabCut initialized from a saliency map.

The graph's nodes are about 800 superpixels instead of pixels, and there are 2 iterations where the
paper has up to 32. The other differences make the masks of similar images more similar, which
retrieval requires: the initial mask uses the threshold of Chen et al., the map remains in the
energy as a prior, that prior has a center bias, and every connected component is kept.
"""

import cv2
import numpy as np

from foveal.primitives.resize import resize_image
from foveal.saliency.maps import THRESHOLD_FACTOR, apply_threshold, normalize_range
from foveal.saliency.min_cut import CutGraph
from foveal.saliency.mixture import estimate_log_density
from foveal.saliency.regions.regions import Regions
from foveal.saliency.regions.superpixels import superpixels
from foveal.saliency.scene import WORKING_SIDE, Scene

SUPERPIXEL_COUNT = 800
ITERATION_COUNT = 2
BLUR_SIGMA = 2.5  # The map is smoothed with this standard deviation, in pixels.
CENTER_BIAS = 4
MAX_THRESHOLD = 0.4  # Without it, a large object would raise the threshold above its own saliency.
FIXED_FOREGROUND_SCORE = 0.9  # A region with a higher score is always foreground.
FIXED_BACKGROUND_FRACTION = 0.6  # A region up to this fraction of the threshold is background.
PRIOR_WEIGHT = 8  # This weights the log odds of the map relative to those of the color models.
SMOOTHNESS_WEIGHT = 10  # This is the cost of one pixel of boundary between equal colors.
HARD_CONSTRAINT_GAIN = 1e4  # This gain per pixel exceeds the cost of any boundary.


def apply_saliency_cut(scene: Scene, saliency: np.ndarray) -> np.ndarray:
    """Return the foreground mask of `scene`, given its float32 map `saliency` in [0, 1].

    If the image is blank or the graph cut is empty, the result is that of `apply_threshold`.
    """
    small_scene = scene.get_downscaled(WORKING_SIDE)
    if not small_scene.is_blank:
        regions = small_scene.shared(superpixels, SUPERPIXEL_COUNT)
        smoothed = cv2.GaussianBlur(resize_image(saliency, *regions.shape), (0, 0), BLUR_SIGMA)
        center_prior = np.exp(-CENTER_BIAS * (regions.centroids**2).sum(axis=1))
        scores = normalize_range(normalize_range(regions.compute_means(smoothed)) * center_prior)
        object_mask = _run_grabcut(regions, regions.compute_means(small_scene.rgb) / 255, scores)
        if object_mask.any():
            return regions.map_to_pixels(object_mask)
    return apply_threshold(scene, saliency)


def _run_grabcut(regions: Regions, colors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Alternate between fitting the two color models and cutting, and return the region mask."""
    graph, areas = _build_contrast_graph(regions), regions.areas
    threshold = min(THRESHOLD_FACTOR * np.average(scores, weights=areas), MAX_THRESHOLD)
    prior = PRIOR_WEIGHT * np.log((scores + 0.01) / (threshold + 0.01))
    prior[scores > FIXED_FOREGROUND_SCORE] = HARD_CONSTRAINT_GAIN
    prior[scores <= FIXED_BACKGROUND_FRACTION * threshold] = -HARD_CONSTRAINT_GAIN
    object_mask = scores > threshold
    for _ in range(ITERATION_COUNT):
        if object_mask.any():
            log_odds = estimate_log_density(colors, np.where(object_mask, areas, 0))
            log_odds -= estimate_log_density(colors, np.where(object_mask, 0, areas))
            object_mask = graph.find_foreground((log_odds + prior) * areas)
    return object_mask


def _build_contrast_graph(regions: Regions) -> CutGraph:
    """Build the region graph, in which a boundary between dissimilar colors costs less to cut."""
    edges, lengths = regions.boundaries
    contrasts = regions.compute_squared_edge_distances(regions.colors)
    penalties = SMOOTHNESS_WEIGHT * lengths * np.exp(-contrasts / (2 * contrasts.mean() + 1e-6))
    return CutGraph(regions.count, edges, penalties)
