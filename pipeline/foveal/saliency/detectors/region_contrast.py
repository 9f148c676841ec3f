"""Saliency by spatially weighted region contrast, RC (Cheng et al. 2015)."""

import cv2
import numpy as np

from foveal.saliency.frame import inside_frame
from foveal.saliency.maps import normalize_range
from foveal.saliency.palette import compute_palette, smooth_in_color_space
from foveal.saliency.regions.felzenszwalb import segment_by_graph
from foveal.saliency.regions.regions import Regions, compute_distances, get_pixel_coordinates
from foveal.saliency.scene import Scene

SPATIAL_VARIANCE = 0.4  # Contrast at the distance d has the weight exp(−d² / SPATIAL_VARIANCE).
BAND_FRACTION = 0.02  # Each border band covers this fraction of the image's height or width.
MAX_BORDER_RATIO = 0.3  # This limits an object region's border length relative to its extent.


@inside_frame()
def detect(scene: Scene) -> np.ndarray:
    """Score each region of `scene` by its color contrast with nearby regions and a center prior.

    The scores are then averaged per color, and again per region. The segmentation is 4-connected
    where the paper's is 8-connected, and its constants are chosen for the working size.
    """
    palette = scene.shared(compute_palette)
    regions = segment_by_graph(scene, scene.lab, sigma=0.5, scale=40, min_area_fraction=0.003)
    histograms = regions.compute_histograms(palette.labels, palette.count)
    color_distances = histograms @ palette.color_distances @ histograms.T
    np.fill_diagonal(color_distances, 0)
    squared_distances = compute_distances(regions.centroids, regions.centroids) ** 2
    contrast = (color_distances * np.exp(-squared_distances / SPATIAL_VARIANCE)) @ regions.areas
    center_offsets = regions.compute_means(np.abs(get_pixel_coordinates(*scene.shape)))
    scores = normalize_range(contrast * np.exp(-9 * (center_offsets**2).sum(axis=1)))
    background_mask = _find_background_regions(regions)
    scores[background_mask] = 0

    color_scores = (scores * regions.areas) @ histograms / palette.areas
    color_scores = smooth_in_color_space(palette, color_scores, 0.1, palette.areas)
    scores = np.where(background_mask, 0, normalize_range(histograms @ color_scores))
    return normalize_range(cv2.GaussianBlur(regions.map_to_pixels(scores), (3, 3), 0))


def _find_background_regions(regions: Regions) -> np.ndarray:
    """Return the mask of the regions that follow the image border for much of their extent."""
    height, width = regions.shape
    band_height, band_width = (max(1, round(BAND_FRACTION * side)) for side in regions.shape)
    bands = np.zeros((height, width, 2), np.float32)
    bands[:, :band_width, 0] = bands[:, width - band_width :, 0] = 1 / band_width
    bands[:band_height, :, 1] = bands[height - band_height :, :, 1] = 1 / band_height
    border_lengths = regions.compute_means(bands) * regions.areas[:, None]
    offsets = get_pixel_coordinates(height, width) - regions.map_to_pixels(regions.centroids)
    # A rectangle's side is four times its pixels' mean absolute offset from the centroid.
    extents = 4 * (regions.compute_means(np.abs(offsets)) * regions.shape)
    return (border_lengths / np.maximum(extents, 1)).sum(axis=1) > MAX_BORDER_RATIO
