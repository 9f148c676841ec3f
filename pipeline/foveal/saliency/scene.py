"""An image together with a cache of the intermediate results that detectors share."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import cv2
import numpy as np

from foveal.primitives.resize import downscale_image

Result = TypeVar("Result")

# Most detectors downscale the image to this longer side, in pixels. The common size lets them
# share intermediate results, and bounds the cost of a large image.
WORKING_SIDE = 160
# Shading changes the lightness within an object, so lightness is weaker evidence of an object
# boundary than chroma.
LIGHTNESS_WEIGHT = 0.65
_UINT8_TO_LAB = np.array([[LIGHTNESS_WEIGHT / 2.55, 0, 0, 0], [0, 1, 0, -128], [0, 0, 1, -128]])


class Scene:
    """An image whose derived data is computed on first use and then cached.

    Parameters
    ----------
    rgb : (H, W, 3) uint8 array
        The image.
    """

    def __init__(self, rgb: np.ndarray) -> None:
        self.rgb = rgb
        self.shape: tuple[int, int] = rgb.shape[0], rgb.shape[1]
        self._cache: dict[Hashable, Any] = {}

    def shared(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return `function(self, *arguments)`, memoized. Callers must not modify the result."""
        key = (function, *arguments)
        if key not in self._cache:
            self._cache[key] = function(self, *arguments)
        return self._cache[key]

    def get_downscaled(self, max_side_length: int) -> "Scene":
        """Return a cached scene in which neither side exceeds `max_side_length` pixels."""
        return self.shared(_downscale_scene, max_side_length)

    @cached_property
    def lab_uint8(self) -> np.ndarray:
        """The CIELAB image as (H, W, 3) uint8, encoded as 2.55 L, a + 128 and b + 128."""
        return cv2.cvtColor(self.rgb, cv2.COLOR_RGB2Lab)

    @cached_property
    def lab(self) -> np.ndarray:
        """The CIELAB image as (H, W, 3) float32, with L in [0, 100] times `LIGHTNESS_WEIGHT`."""
        return cv2.transform(self.lab_uint8.astype(np.float32), _UINT8_TO_LAB)

    @cached_property
    def is_blank(self) -> bool:
        """Whether the image has a single color, or a side shorter than 4 pixels."""
        return min(self.shape) < 4 or cv2.meanStdDev(self.rgb)[1].max() < 1e-3

    @cached_property
    def gray(self) -> np.ndarray:
        """The luma channel as (H, W) uint8."""
        return cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY)


def _downscale_scene(scene: Scene, max_side_length: int) -> Scene:
    # Numba would compile every kernel a second time for a read-only or non-contiguous array.
    return Scene(np.require(downscale_image(scene.rgb, max_side_length), requirements=["C", "W"]))
