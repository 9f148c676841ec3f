"""Saliency from multi-scale superpixels, MS (Tong et al. 2014).

Local contrast gives a prior map, which Bayes' rule refines with color likelihoods. This
implementation works at a longer side of 100, with constants chosen for that size, and its histogram
bins are the image's most frequent colors. It omits the paper's pruning of the hull's components.
"""

import cv2
import numpy as np

from foveal.saliency.frame import inside_frame
from foveal.saliency.hull import compute_corner_hull
from foveal.saliency.maps import apply_guided_filter, normalize_range
from foveal.saliency.palette import quantize_colors
from foveal.saliency.regions.felzenszwalb import segment_by_graph
from foveal.saliency.regions.regions import Regions, compute_chi_squared
from foveal.saliency.regions.union_find import merge_nodes
from foveal.saliency.scene import Scene

MAX_SIDE_PIXELS = 100
# Each entry has the `sigma` and `scale` of a segmentation, and the `border_fraction` of its prior.
SCALES = ((0.2, 75, 0.1), (0.3, 100, 0.1), (0.4, 125, 0.15), (0.5, 160, 0.15), (0.7, 200, 0.15))
MIN_AREA_FRACTION = 0.005
MERGE_DISTANCE_THRESHOLD = 0.2  # Adjacent regions are merged if their χ² distance is below this.
BIN_COUNT = 60  # Each Lab channel has this many bins in the likelihood histograms.


@inside_frame(MAX_SIDE_PIXELS)
def detect(scene: Scene) -> np.ndarray:
    """Average the posterior maps of five segmentations of `scene`.

    At each pixel, a segmentation has more weight if the pixel is close to its region's mean color.
    """
    rgb = scene.rgb.astype(np.float32)
    hull_mask, codes = compute_corner_hull(rgb), quantize_colors(scene.lab_uint8, 16)
    channels = map(normalize_range, cv2.split(scene.lab))
    lab_bins = [(channel * (BIN_COUNT - 1)).astype(np.intp) for channel in channels]
    weighted_sum, weight_sum = np.zeros((2, *scene.shape), np.float32)
    for sigma, scale, border_fraction in SCALES:
        regions = segment_by_graph(scene, rgb, sigma, scale, MIN_AREA_FRACTION)
        regions = _merge_similar_regions(scene, regions, codes)
        prior = regions.map_to_pixels(_compute_prior(regions, codes, border_fraction))
        if prior.any():
            squared_errors = (rgb - regions.map_to_pixels(regions.compute_means(rgb))) ** 2
            weights = 1 / (np.sqrt(cv2.transform(squared_errors, np.ones((1, 3)))) / 255 + 0.1)
            object_mask = _snap_to_regions(hull_mask, regions, prior)
            weighted_sum += weights * _compute_posterior(prior, object_mask, lab_bins)
            weight_sum += weights
    saliency = normalize_range(weighted_sum / np.maximum(weight_sum, 1e-6))
    return normalize_range(apply_guided_filter(saliency))


def _compare_histograms(regions: Regions, codes: np.ndarray) -> np.ndarray:
    """Return the χ² distances between the regions' histograms of the color `codes`."""
    return compute_chi_squared(regions.compute_histograms(codes, codes.max() + 1))


def _merge_similar_regions(scene: Scene, regions: Regions, codes: np.ndarray) -> Regions:
    edges = regions.boundaries[0]
    boundary_mask = (
        _compare_histograms(regions, codes)[edges[0], edges[1]] >= MERGE_DISTANCE_THRESHOLD
    )
    return Regions(scene, regions.map_to_pixels(merge_nodes(regions.areas, edges, boundary_mask)))


def _compute_prior(regions: Regions, codes: np.ndarray, border_fraction: float) -> np.ndarray:
    """Return each region's contrast with its neighbors, times center, size and border priors.

    The border prior is 1/e for a region with `border_fraction` × (H + W) pixels on the border.
    """
    weights = np.where(regions.adjacency_mask, regions.areas, 0)
    dissimilarity = -np.log(np.maximum(1 - _compare_histograms(regions, codes), 0.01))
    contrast = (weights * dissimilarity).sum(axis=1) / np.maximum(weights.sum(axis=1), 1)
    center_prior = np.exp(-9 * regions.mean_squared_radii)
    size_prior = 1 / (1 + (regions.areas / (0.52 * regions.labels.size)) ** 11)
    border_lengths = regions.border_counts.sum(axis=1) / (border_fraction * sum(regions.shape))
    border_prior = np.where(border_lengths < 1.5, np.exp(-border_lengths), 0)
    return normalize_range(contrast * center_prior * size_prior * border_prior)


def _snap_to_regions(hull_mask: np.ndarray, regions: Regions, prior: np.ndarray) -> np.ndarray:
    """Return the pixel mask of the regions that lie mostly inside the hull.

    If that mask differs much in area from the hull or has a lower mean prior, return `hull_mask`.
    """
    snapped_mask = regions.map_to_pixels(regions.compute_means(hull_mask) > 0.6)
    area_ratio = np.count_nonzero(snapped_mask) / np.count_nonzero(hull_mask)
    if 0.25 <= area_ratio <= 1.4 and prior[snapped_mask].mean() > prior[hull_mask].mean() - 0.15:
        return snapped_mask
    return hull_mask


def _compute_posterior(prior: np.ndarray, mask: np.ndarray, bins: list[np.ndarray]) -> np.ndarray:
    """Update `prior` with the likelihood ratio of each Lab channel inside and outside `mask`.

    `bins` holds the (H, W) histogram bin indices of the three channels.
    """
    numerator, offsets = prior.copy(), mask.astype(np.intp) * BIN_COUNT
    for channel_bins in bins:
        counts = np.bincount((channel_bins + offsets).ravel(), minlength=2 * BIN_COUNT)
        histograms = counts.astype(np.float32).reshape(2, BIN_COUNT)
        smoothed = cv2.GaussianBlur(histograms, (21, 1), 5, borderType=cv2.BORDER_REPLICATE)
        outside, inside = smoothed / np.maximum(smoothed.sum(axis=1, keepdims=True), 1) + 1e-6
        numerator *= (inside / outside).take(channel_bins)
    return normalize_range(numerator / (numerator + (1 - prior)))
