"""Synthetic images from the dead leaves model (Lee, Mumford and Huang 2001).

The model draws opaque shapes on top of each other, with small shapes far more frequent than large
ones, which reproduces the statistics of natural images. The images supplement a sample of real
images that is too small to fit a vocabulary on.
"""

import cv2
import numpy as np

_HEIGHT, _WIDTH = 128, 192
_BAND_COUNT = 4
_MAX_RADIUS_PIXELS = 90


def generate_image(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate a dead leaves image with a random palette, texture scale and dominant orientation.

    Parameters
    ----------
    seed : int
        The seed of the random number generator. It determines the image.

    Returns
    -------
    rgb : (128, 192, 3) uint8 array
        The image.
    saliency : (32, 48) float32 array
        A fixed saliency map that peaks at the center.
    """
    rng = np.random.default_rng(seed)
    shape_count, min_radius = int(np.exp(rng.uniform(2.5, 6.5))), rng.uniform(1, 6)
    inverse_areas = rng.uniform((min_radius / _MAX_RADIUS_PIXELS) ** 2, 1, shape_count)
    radii = min_radius / np.sqrt(np.sort(inverse_areas))
    radii[:3] = rng.uniform(_MAX_RADIUS_PIXELS / 3, _MAX_RADIUS_PIXELS, 3)
    semi_axes = np.outer(radii, (np.exp(rng.uniform(0, 2)), 1)).astype(int)
    centers = rng.integers((_WIDTH, _HEIGHT), size=(shape_count, 2))
    dominant_angle = rng.choice([0, 90, rng.uniform(0, 180)])
    angles = rng.normal(dominant_angle, rng.choice([3, 20, 90]), shape_count)

    # The colors form approximate horizontal bands, as sky and ground do in real images.
    gray_levels, color_std = rng.uniform(20, 230, (_BAND_COUNT, 1)), rng.uniform(5, 45)
    palette = rng.normal(gray_levels, color_std, (_BAND_COUNT, 3))
    bands = rng.normal(centers[:, 1] * _BAND_COUNT / _HEIGHT, 0.8).clip(0, _BAND_COUNT - 1)
    brightness_offsets = rng.normal(0, rng.uniform(4, 50), (shape_count, 1))
    colors = rng.normal(palette[bands.astype(int)] + brightness_offsets, 5)

    image = np.tile(palette[0].clip(0, 255).astype(np.uint8), (_HEIGHT, _WIDTH, 1))
    for center, axes, angle, color in zip(centers, semi_axes, angles, colors, strict=True):
        cv2.ellipse(image, center.tolist(), axes.tolist(), angle, 0, 360, color.tolist(), -1)
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.5))
    noise = rng.standard_normal((_HEIGHT, _WIDTH), np.float32) * rng.uniform(0, 6)
    rgb = cv2.add(blurred, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    return rgb, np.outer(np.hanning(_HEIGHT // 4), np.hanning(_WIDTH // 4)).astype(np.float32)
