"""Saliency by bootstrap learning, BL (Tong et al. 2015).

A weak map, computed from priors, labels the samples on which a strong classifier is trained. Unlike
the paper, this implementation has three scales instead of four, cuts a graph of superpixels instead
of pixels, and trains on at most 110 samples with centered and scaled features.
"""

import cv2
import numpy as np

from foveal.primitives.lbp import compute_lbp_codes
from foveal.saliency.boosting import compute_boosted_scores
from foveal.saliency.frame import inside_frame
from foveal.saliency.maps import apply_guided_filter, normalize_range
from foveal.saliency.min_cut import CutGraph
from foveal.saliency.regions.regions import compute_distances
from foveal.saliency.regions.superpixels import superpixels
from foveal.saliency.scene import Scene

SUPERPIXEL_COUNTS = (100, 200, 300)
MAX_TRAINING_SAMPLES = 110
WEAK_MAP_WEIGHT = 0.3  # This is the weight of the weak map in the final blend.
SMOOTHNESS_WEIGHT = 170  # This is the cost of one pixel of boundary between equal colors.

# Each of the 58 uniform LBP codes, which have at most two circular bit transitions, has a separate
# histogram bin. All other codes share bin 0.
_CODES = np.arange(256, dtype=np.uint8)
_UNIFORM_MASK = np.bitwise_count(_CODES ^ (_CODES >> 1 | _CODES << 7)) <= 2
_CODE_TO_BIN = np.where(_UNIFORM_MASK, _UNIFORM_MASK.cumsum(), 0).astype(np.uint8)


@inside_frame()
def detect(scene: Scene) -> np.ndarray:
    """Blend the weak and strong maps of `scene`, each summed over three superpixel scales."""
    lbp_bins = cv2.LUT(compute_lbp_codes(scene.gray), _CODE_TO_BIN)
    dark_prior = _compute_dark_channel_prior(scene.rgb)
    scales = [_Scale(scene, count, lbp_bins, dark_prior) for count in SUPERPIXEL_COUNTS]
    weak_map = _sum_scales(scales, [scale.weak_scores for scale in scales])

    targets = np.concatenate([scale.compute_targets() for scale in scales])
    train_indices = np.flatnonzero(targets)
    train_indices = train_indices[:: len(train_indices) // MAX_TRAINING_SAMPLES + 1]
    if len(np.unique(targets[train_indices])) < 2:
        return weak_map
    features = [np.concatenate([scale.features[i] for scale in scales]) for i in range(3)]
    decisions = compute_boosted_scores(features, train_indices, targets[train_indices])
    split_indices = np.cumsum([scale.regions.count for scale in scales[:-1]])
    scale_scores = np.split(_convert_to_scores(decisions), split_indices)
    strong_scores = list(map(_Scale.refine_scores, scales, scale_scores))
    strong_map = apply_guided_filter(_sum_scales(scales, strong_scores))
    return normalize_range(WEAK_MAP_WEIGHT * weak_map + (1 - WEAK_MAP_WEIGHT) * strong_map)


class _Scale:
    """The superpixels of one scale, with their RGB, Lab and LBP features and their weak scores.

    A weak score is high for a region that differs from the border regions in all three features,
    is near the image center, and has a high dark channel prior.
    """

    def __init__(
        self, scene: Scene, superpixel_count: int, lbp_bins: np.ndarray, dark_prior: np.ndarray
    ) -> None:
        self.regions = regions = scene.shared(superpixels, superpixel_count)
        rgb = regions.compute_means(scene.rgb)
        # The square root makes the Euclidean distance of histograms their Hellinger distance.
        self.features = rgb, regions.colors, np.sqrt(regions.compute_histograms(lbp_bins, 59))
        edges, lengths = regions.boundaries
        contrasts = np.sqrt(regions.compute_squared_edge_distances(rgb))
        self._graph = CutGraph(regions.count, edges, SMOOTHNESS_WEIGHT * lengths / (1 + contrasts))

        distances = (compute_distances(rows[regions.border_mask], rows) for rows in self.features)
        border_contrast = np.mean(list(map(normalize_range, distances)), axis=(0, 1))
        prior = np.exp(regions.compute_means(dark_prior) - 4 * regions.mean_squared_radii)
        self.weak_scores = self.refine_scores(border_contrast * prior)

    def refine_scores(self, scores: np.ndarray) -> np.ndarray:
        """Average `scores` with their graph cut, unless the cut includes over 20% of the border."""
        scores, border_lengths = normalize_range(scores), self.regions.border_counts.sum(axis=1)
        object_mask = self._graph.find_foreground((2 * scores - 1) * self.regions.areas)
        is_reliable = border_lengths[object_mask].sum() <= 0.2 * border_lengths.sum()
        return normalize_range(scores + object_mask) if is_reliable else scores

    def compute_targets(self) -> np.ndarray:
        """Return 1 for each object region, −1 for each background region, and 0 if uncertain."""
        scores, areas = self.weak_scores, self.regions.areas
        object_mask = scores >= min(1.5 * np.average(scores, weights=areas), scores.max())
        background_mask = self.regions.border_mask | (scores < 0.05)
        return np.where(background_mask, -1, object_mask).astype(np.float32)


def _compute_dark_channel_prior(rgb: np.ndarray) -> np.ndarray:
    """Return a map that is low for haze and sky, which are bright in all three channels.

    If the border is dark, the prior would favor the background, so the map is all zeros.
    """
    prior = 1 - normalize_range(cv2.erode(np.minimum.reduce(cv2.split(rgb)), np.ones((3, 3))))
    border = np.concatenate([prior[0], prior[-1], prior[:, 0], prior[:, -1]])
    return prior if border.mean() <= 0.8 else np.zeros_like(prior)


def _convert_to_scores(decisions: np.ndarray) -> np.ndarray:
    """Map negative decision values linearly to [0, 0.4], and positive ones to [0.6, 1]."""
    positive_scores = 0.6 + 0.4 * (decisions / max(decisions.max(), 1e-6))
    negative_scores = 0.4 + 0.4 * (decisions / max(-decisions.min(), 1e-6))
    return np.where(decisions > 0, positive_scores, negative_scores)


def _sum_scales(scales: list[_Scale], scores: list[np.ndarray]) -> np.ndarray:
    maps = [scale.regions.map_to_pixels(scores[i]) for i, scale in enumerate(scales)]
    return normalize_range(np.sum(maps, axis=0))
