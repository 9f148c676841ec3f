"""Generated images that have texture everywhere and differ for every seed."""

import cv2
import numpy as np


def make_textured_image(seed, height=120, width=160):
    """Return a (height, width, 3) uint8 image of overlapping disks with random colors."""
    rng = np.random.default_rng(seed)
    rgb = np.full((height, width, 3), 128, np.uint8)
    for radius in np.geomspace(height / 2, height / 20, 90):
        center = rng.integers(0, (width, height)).tolist()
        color = (rng.integers(50, 170) + rng.integers(-30, 30, 3)).tolist()
        cv2.circle(rgb, center, int(radius), color, cv2.FILLED, cv2.LINE_AA)
    return rgb
