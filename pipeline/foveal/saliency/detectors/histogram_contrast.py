"""Saliency by global histogram contrast, HC (Cheng et al. 2015)."""

import cv2
import numpy as np

from foveal.saliency.frame import inside_frame
from foveal.saliency.maps import normalize_range
from foveal.saliency.palette import compute_palette, smooth_in_color_space
from foveal.saliency.scene import Scene


@inside_frame()
def detect(scene: Scene) -> np.ndarray:
    """Score each color of `scene` by its mean distance from all pixels, regardless of location."""
    palette = scene.shared(compute_palette)
    contrast = palette.color_distances @ palette.areas
    scores = smooth_in_color_space(palette, contrast, 0.25, np.ones(palette.count))
    return normalize_range(cv2.GaussianBlur(palette.map_to_pixels(scores), (3, 3), 0))
