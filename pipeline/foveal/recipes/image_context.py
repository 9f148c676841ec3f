"""An image, with the saliency map and the foreground mask that a recipe defines for it."""

from functools import cached_property

import cv2
import numpy as np

from foveal.primitives.resize import resize_image
from foveal.recipes.recipe import Recipe
from foveal.saliency import estimate_saliency, segment_foreground
from foveal.saliency.scene import Scene


class ImageContext(Scene):
    """The input of `Block.extract_features`. Each result is computed on first use and cached.

    Blocks that need the same intermediate result get it from the inherited method
    ``shared(function, *arguments)``, which calls ``function(context, *arguments)`` at most once.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
        The image, already reduced so that no side exceeds `recipe.size`.
    recipe : Recipe
        The recipe whose detectors, fusion, cut and margin apply.
    """

    def __init__(self, rgb: np.ndarray, recipe: Recipe) -> None:
        super().__init__(rgb)
        self._recipe = recipe

    @cached_property
    def saliency(self) -> np.ndarray:
        """The fused saliency map: float32 in [0, 1], at the resolution of the detectors."""
        return estimate_saliency(self, self._recipe.detectors, self._recipe.fusion)

    @cached_property
    def mask(self) -> np.ndarray:
        """The (height, width) bool foreground mask, dilated by the recipe's margin.

        The margin puts the outline of the salient object in the foreground.
        """
        mask = self.render_mask(*self.rgb.shape[:2])
        radius = round(self._recipe.margin * max(mask.shape))
        if radius > 0:
            disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
            mask = cv2.dilate(mask, disk)
        return mask > 0

    @cached_property
    def hsv_planes(self) -> tuple[np.ndarray, ...]:
        """The hue, saturation and value planes, each a (height, width) uint8 array in [0, 255]."""
        return tuple(cv2.split(cv2.cvtColor(self.rgb, cv2.COLOR_RGB2HSV_FULL)))

    def render_saliency(self, height: int, width: int) -> np.ndarray:
        """Return the saliency map as a (`height`, `width`) uint8 image in [0, 255]."""
        return resize_image(cv2.convertScaleAbs(self.saliency, alpha=255), height, width)

    def render_mask(self, height: int, width: int) -> np.ndarray:
        """Return the undilated foreground as a (`height`, `width`) uint8 image of 0 and 255."""
        resized = resize_image(self._segmentation, height, width)
        return cv2.threshold(resized, 127, 255, cv2.THRESH_BINARY)[1]

    @cached_property
    def _segmentation(self) -> np.ndarray:
        """The foreground as a uint8 image of 0 and 255, at the resolution of the recipe's cut."""
        foreground_mask = segment_foreground(self, self.saliency, self._recipe.cut)
        return foreground_mask.view(np.uint8) * np.uint8(255)
