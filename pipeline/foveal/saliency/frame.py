"""Detection and removal of a uniform frame or letterbox bars around an image.

Most detectors assume that the image border shows the background, which a frame would hide.
"""

from collections.abc import Callable
from functools import wraps

import cv2
import numpy as np

from foveal.saliency.maps import make_blank_map
from foveal.saliency.scene import WORKING_SIDE, Scene

Detector = Callable[[Scene], np.ndarray]

MAX_FRAME_FRACTION = 0.15  # This limits one side of a frame, relative to the height or width.
MIN_EDGE_CONTRAST = 20  # An edge pixel has a larger gradient than this, in gray levels.
MIN_EDGE_FRACTION = 0.7  # A straight edge covers more than this fraction of a row or column.
MAX_FRAME_STD = 12  # This limits the standard deviation of the outermost line, in gray levels.


def inside_frame(max_side_length: int = WORKING_SIDE) -> Callable[[Detector], Detector]:
    """Return a decorator that runs a detector on the downscaled image without its frame.

    The frame gets zero saliency. If the rest is blank (see `Scene.is_blank`), the detector is not
    called and the whole map is zero.

    Parameters
    ----------
    max_side_length : int
        The longer side to which the image is downscaled, in pixels.
    """

    def decorate_detector(detect: Detector) -> Detector:
        @wraps(detect)
        def detect_inside_frame(scene: Scene) -> np.ndarray:
            cropped_scene, frame_widths = scene.get_downscaled(max_side_length).shared(_crop_frame)
            if cropped_scene.is_blank:
                return make_blank_map()
            return cv2.copyMakeBorder(detect(cropped_scene), *frame_widths, cv2.BORDER_CONSTANT)

        return detect_inside_frame

    return decorate_detector


def measure_frame(gray: np.ndarray) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right frame widths of the (H, W) uint8 image `gray`.

    A side is framed if its outermost line is uniform and a straight edge runs parallel to it. A
    single such side is more likely a horizon, so all widths are 0 unless two sides are framed.
    """
    top, bottom, left, right = map(_measure_top_frame, (gray, gray[::-1], gray.T, gray.T[::-1]))
    if np.count_nonzero((top, bottom, left, right)) < 2:
        return 0, 0, 0, 0
    return top, bottom, left, right


def _measure_top_frame(gray: np.ndarray) -> int:
    rows = np.ascontiguousarray(gray[: int(MAX_FRAME_FRACTION * len(gray)) + 2])
    if len(rows) < 5 or cv2.meanStdDev(rows[0])[1].item() > MAX_FRAME_STD:
        return 0
    # Rows are compared at a distance of 2, because downscaling blurs an edge over one row.
    edge_fractions = (cv2.absdiff(rows[2:], rows[:-2]) > MIN_EDGE_CONTRAST).mean(axis=1)
    edge_rows = np.flatnonzero(edge_fractions > MIN_EDGE_FRACTION)
    return int(edge_rows[-1]) + 1 if len(edge_rows) else 0


def _crop_frame(scene: Scene) -> tuple[Scene, tuple[int, int, int, int]]:
    top, bottom, left, right = frame_widths = measure_frame(scene.gray)
    height, width = scene.shape
    return Scene(scene.rgb[top : height - bottom, left : width - right].copy()), frame_widths
