"""Rendering of a saliency map or a foreground mask over its image."""

import cv2
import numpy as np

_OUTLINE_COLOR = 255, 255, 255


def draw_overlay(rgb: np.ndarray, layer: str, values: np.ndarray) -> np.ndarray:
    """Return a copy of an image with a map drawn over it.

    Parameters
    ----------
    rgb : (H, W, 3) uint8 array
        The image.
    layer : str
        "saliency" draws a heat map. "mask" outlines the foreground and darkens the background.
    values : 2-D uint8 array
        The map, which is resized to (H, W). In a mask, values above 127 are foreground.
    """
    height, width = rgb.shape[:2]
    values = cv2.resize(values, (width, height), interpolation=cv2.INTER_LINEAR)
    gray = cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if layer == "saliency":
        heat_map = cv2.cvtColor(cv2.applyColorMap(values, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
        return cv2.addWeighted(heat_map, 0.68, gray, 0.32, 0)
    mask = values > 127
    overlay = np.where(mask[..., None], rgb, gray // 4)
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(overlay, contours, -1, _OUTLINE_COLOR, 1, cv2.LINE_AA)
