"""Saliency by a background-seeded cellular automaton, BSCA (Qin et al. 2015)."""

import cv2
import numpy as np

from foveal.saliency.frame import inside_frame
from foveal.saliency.maps import normalize_range
from foveal.saliency.regions.affinity import build_closed_loop_graph
from foveal.saliency.regions.regions import Regions, compute_distances
from foveal.saliency.scene import Scene

SUPERPIXEL_COUNT = 300
BORDER_CLUSTER_COUNT = 3
COLOR_SIGMA, SPATIAL_SIGMA = 0.2, 1.3
BORDER_SUPPRESSION = 0.6  # This is subtracted from each border cell in the first ten iterations.


@inside_frame()
def detect(scene: Scene) -> np.ndarray:
    """Score the superpixels of `scene` by contrast with the border, and propagate the scores.

    Each superpixel is a cell, whose state moves toward the states of its similar neighbors. One
    segmentation provides both the background seeds and the cells, where the authors use two.
    """
    cells, weights = scene.shared(build_closed_loop_graph, SUPERPIXEL_COUNT)
    if cells.border_mask.all():
        return np.zeros(scene.shape, np.float32)
    state = _compute_background_contrast(cells)
    # A cell that differs from all its neighbors retains more of its previous state.
    coherence = 0.6 * normalize_range(1 / weights.max(axis=1)) + 0.2
    transition = weights * ((1 - coherence) / weights.sum(axis=1))[:, None] + np.diag(coherence)

    interior_mask = ~cells.border_mask
    for iteration in range(10):
        state[cells.border_mask] = np.maximum(state[cells.border_mask] - BORDER_SUPPRESSION, 0.001)
        # A few cells near 1 would compress the range of the rest, which includes the object.
        unsaturated_mask = state <= 0.93
        if iteration >= 5 and unsaturated_mask.mean() > 0.98:
            state[unsaturated_mask] = normalize_range(state[unsaturated_mask])
        state = transition @ state
        state[interior_mask] = normalize_range(state[interior_mask])
    for _ in range(10):
        state = transition @ state
    return cells.map_to_pixels(normalize_range(state))


def _compute_background_contrast(cells: Regions) -> np.ndarray:
    """Sum each cell's color contrast with the clusters of border cells, weighted by proximity."""
    # The minimum range of 10 avoids amplifying the rounding noise in a and b of a gray image.
    colors = cells.colors / np.maximum(np.ptp(cells.colors, axis=0), 10)
    seed_colors, seed_centroids = colors[cells.border_mask], cells.centroids[cells.border_mask]
    similarity = np.exp(compute_distances(seed_colors, colors) / (-2 * COLOR_SIGMA**2))
    distances = compute_distances(seed_centroids, cells.centroids)
    proximity = np.exp(distances**2 / (-2 * SPATIAL_SIGMA**2))
    labels = _cluster_colors(seed_colors)
    scores = np.zeros(cells.count, np.float32)
    for label in np.unique(labels):
        contrast = normalize_range((1 / (similarity[labels == label] + 10)).mean(axis=0) - 0.1)
        scores += contrast * proximity[labels == label].mean(axis=0)
    return normalize_range(scores)


def _cluster_colors(colors: np.ndarray) -> np.ndarray:
    """Return k-means labels. The initial clusters are lightness quantiles, for determinism."""
    k = min(BORDER_CLUSTER_COUNT, len(colors))
    initial_labels = (colors[:, 0].argsort().argsort() * k // len(colors)).astype(np.int32)
    criteria, flags = (cv2.TERM_CRITERIA_MAX_ITER, 20, 0), cv2.KMEANS_USE_INITIAL_LABELS
    return cv2.kmeans(colors, k, initial_labels, criteria, 1, flags)[1].ravel()
