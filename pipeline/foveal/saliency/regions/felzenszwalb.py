"""Graph-based segmentation (Felzenszwalb and Huttenlocher 2004)."""

import cv2
import numpy as np

from foveal.saliency.regions import union_find
from foveal.saliency.regions.regions import Regions
from foveal.saliency.scene import Scene


def segment_by_graph(
    scene: Scene, image: np.ndarray, sigma: float, scale: float, min_area_fraction: float
) -> Regions:
    """Segment an image into regions of arbitrary shape, on the 4-connected pixel grid.

    Parameters
    ----------
    scene : Scene
        The image to segment.
    image : (H, W, 3) float32 array
        Its pixels, in the color space in which distances are measured.
    sigma : float
        The standard deviation of the Gaussian blur that is applied first, in pixels.
    scale : float
        The paper's k. Larger values produce larger regions.
    min_area_fraction : float
        The minimum area of a region, as a fraction of the image.
    """
    distances = union_find.compute_grid_distances(cv2.GaussianBlur(image, (0, 0), sigma))
    edges, distances = union_find.sort_edges(union_find.get_grid_edges(*scene.shape), distances)
    areas, min_area = np.ones(scene.gray.size), min_area_fraction * scene.gray.size
    return Regions(scene, union_find.merge_nodes(areas, edges, distances, scale, min_area))
