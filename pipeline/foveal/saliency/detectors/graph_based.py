"""Graph-based visual saliency, GBVS (Harel, Koch and Perona 2007), a model of eye fixations."""

from collections.abc import Iterator
from functools import cache, lru_cache

import cv2
import numpy as np

from foveal.primitives.jit import kernel
from foveal.primitives.resize import downscale_image, resize_image
from foveal.saliency.maps import make_blank_map, normalize_range
from foveal.saliency.regions.regions import compute_distances
from foveal.saliency.scene import WORKING_SIDE, Scene

MAX_GRID_SIDE = 32  # The chains run on a grid of cells with this longer side.
PYRAMID_LEVEL_COUNT = 3
# Both standard deviations are fractions of the mean of the grid's height and width.
ACTIVATION_SIGMA, NORMALIZATION_SIGMA = 0.15, 0.06
TAPER_CELL_COUNT = 4  # Saliency is attenuated within this many cells of the border.
BLUR_SIGMA_FRACTION = 0.02


def detect(scene: Scene) -> np.ndarray:
    """Run an activation chain and a normalization chain on each of 21 feature maps of `scene`.

    The paper iterates each Markov chain to equilibrium. Both chains are reversible, so the
    stationary probability of a cell is proportional to the total weight of its edges. Color is
    CIELAB where the authors use DKL. The result has a longer side of at most `MAX_GRID_SIDE`.
    """
    small_scene = scene.get_downscaled(WORKING_SIDE)
    if small_scene.is_blank:
        return make_blank_map()
    height, width = downscale_image(small_scene.gray, MAX_GRID_SIDE).shape
    feature_maps, channels = zip(*_compute_feature_maps(small_scene), strict=True)
    features = np.stack([resize_image(image, height, width).ravel() for image in feature_maps])
    activation_weights, normalization_weights = _get_spatial_weights(height, width)

    activations = _sum_dissimilarities(features, activation_weights)
    distributions = activations * (activations @ normalization_weights)
    # Each map is normalized to a sum of 1, and the maps of each channel are averaged.
    map_weights = 1 / (np.bincount(channels)[list(channels)] * distributions.sum(axis=1) + 1e-9)
    map_weights[np.ptp(features, axis=1) <= 0.5] = 0  # These maps contain only rounding noise.
    taper = np.outer(_make_taper(height), _make_taper(width))
    saliency = (map_weights @ distributions).reshape(height, width) * taper
    return normalize_range(cv2.GaussianBlur(saliency, (0, 0), BLUR_SIGMA_FRACTION * MAX_GRID_SIDE))


def _compute_feature_maps(scene: Scene) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each feature map with its channel: 0 for intensity, 1 for color, 2 for orientation."""
    lab = scene.lab
    for _ in range(PYRAMID_LEVEL_COUNT):
        lab = cv2.pyrDown(lab)
        lightness, green_red, blue_yellow = cv2.split(lab)
        yield from ((lightness, 0), (green_red, 1), (blue_yellow, 1))
        for angle in (0, np.pi / 4, np.pi / 2, 3 * np.pi / 4):
            even_response = cv2.filter2D(lightness, -1, _get_gabor_filter(angle, 0))
            odd_response = cv2.filter2D(lightness, -1, _get_gabor_filter(angle, np.pi / 2))
            yield np.abs(even_response) + np.abs(odd_response), 2


@cache
def _get_gabor_filter(angle: float, phase: float) -> np.ndarray:
    coefficients = cv2.getGaborKernel((7, 7), 1.5, angle, np.pi, 1, phase, cv2.CV_32F)
    return (coefficients - coefficients.mean()) / np.linalg.norm(coefficients)


@lru_cache(maxsize=4)
def _get_spatial_weights(height: int, width: int) -> list[np.ndarray]:
    """Return the Gaussian weights between all cells, for activation and for normalization."""
    coordinates = np.indices((height, width)).reshape(2, -1).T
    distances = compute_distances(coordinates, coordinates) / ((height + width) / 2)
    # Limiting the exponent avoids subnormal numbers, on which arithmetic is slow.
    sigmas = ACTIVATION_SIGMA, NORMALIZATION_SIGMA
    return [np.exp(-np.minimum((distances / sigma) ** 2 / 2, 30)) for sigma in sigmas]


def _make_taper(length: int) -> np.ndarray:
    """Return a window that is 1 in the middle and decreases linearly toward both ends."""
    ramp = np.arange(1, length + 1)
    return np.minimum(np.minimum(ramp, ramp[::-1]) / (TAPER_CELL_COUNT + 1), 1)


@kernel
def _sum_dissimilarities(features: np.ndarray, spatial_weights: np.ndarray) -> np.ndarray:
    """Return Σⱼ |f[j] − f[i]| spatial_weights[i, j] for each row f of `features` and cell i."""
    sums = np.empty(features.shape, np.float32)
    for i in range(len(spatial_weights)):
        weights = spatial_weights[i]
        for map_index in range(len(features)):
            feature, total = features[map_index], np.float32(0)
            for j in range(len(feature)):
                total += abs(feature[j] - feature[i]) * weights[j]
            sums[map_index, i] = total
    return sums
