"""Basic operations on saliency maps: normalization, smoothing, averaging and thresholding."""

from collections.abc import Sequence

import cv2
import numpy as np

from foveal.primitives.resize import resize_image
from foveal.saliency.scene import Scene

THRESHOLD_FACTOR = 1.4  # The foreground threshold is this multiple of the mean saliency.


def normalize_range(values: np.ndarray) -> np.ndarray:
    """Return `values` min-max normalized to [0, 1], as float32.

    If the values are constant up to rounding error, the result is all zeros.
    """
    minimum, maximum = float(values.min()), float(values.max())
    if maximum - minimum <= 1e-5 * max(abs(minimum), abs(maximum), 1e-20):
        return np.zeros(values.shape, np.float32)
    shifted = np.subtract(values, minimum, dtype=values.dtype if values.dtype.kind == "f" else "f4")
    shifted /= shifted.max()
    return shifted.astype(np.float32, copy=False)


def make_blank_map() -> np.ndarray:
    """Return the 1×1 map of zero saliency, for an image that has no salient region."""
    return np.zeros((1, 1), np.float32)


def apply_guided_filter(saliency: np.ndarray, radius: int = 3, epsilon: float = 0.1) -> np.ndarray:
    """Smooth a map while preserving its strong edges, with the guided filter (He et al. 2013).

    Parameters
    ----------
    saliency : (H, W) float32 array
        The map, which is also the guide image.
    radius : int
        The radius of the square window, in pixels.
    epsilon : float
        The regularization. Windows whose variance is well below it are smoothed.

    Returns
    -------
    (H, W) float32 array
    """
    window = (2 * radius + 1,) * 2
    local_mean = cv2.blur(saliency, window)
    variance = cv2.blur(saliency * saliency, window) - local_mean * local_mean
    gain = variance / (variance + epsilon)
    return cv2.blur(gain, window) * saliency + cv2.blur((1 - gain) * local_mean, window)


def fuse_by_mean(scene: Scene, maps: Sequence[np.ndarray]) -> np.ndarray:
    """Average `maps` at the highest of their resolutions, and normalize the result to [0, 1].

    A single map is returned unchanged. `scene` is unused; every fusion has this signature.
    """
    if len(maps) == 1:
        return maps[0]
    shape = max(maps, key=np.size).shape
    return normalize_range(np.sum([resize_image(saliency, *shape) for saliency in maps], axis=0))


def apply_threshold(scene: Scene, saliency: np.ndarray) -> np.ndarray:
    """Return the mask where `saliency` exceeds `THRESHOLD_FACTOR` times its mean (Chen et al.).

    `scene` is unused; every cut has this signature.
    """
    return saliency > THRESHOLD_FACTOR * cv2.mean(saliency)[0]
