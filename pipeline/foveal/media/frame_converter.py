"""Conversion of a decoded video frame to the upright RGB image that a player displays."""

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from foveal.media.black_bars import crop_black_bars
from foveal.media.color_matrices import convert_frame_to_rgb
from foveal.media.tone_mapping import HLG_TRANSFER, PQ_TRANSFER, apply_tone_mapping
from foveal.primitives.resize import resize_image


class FrameConverter:
    """A converter from the frames of one video to RGB images with square pixels.

    Parameters
    ----------
    pixel_aspect_ratio : float
        The width of a stored pixel divided by its height.
    max_side_length : int or None
        Images are downscaled so that neither side exceeds this. None keeps the full size.
    """

    def __init__(self, pixel_aspect_ratio: float, max_side_length: int | None) -> None:
        # No real format is outside this range, and a corrupt header must not produce a huge image.
        self._pixel_aspect_ratio = pixel_aspect_ratio if 1 / 4 <= pixel_aspect_ratio <= 4 else 1.0
        self._max_side_length = max_side_length
        self._reformatter = VideoReformatter()

    def compute_display_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return the upright width and height of `frame`, including any black bars."""
        width = max(1, round(frame.width * self._pixel_aspect_ratio))
        is_transposed, _, _ = _read_orientation(frame)
        return (frame.height, width) if is_transposed else (width, frame.height)

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return `frame` as an upright, C-contiguous (H, W, 3) uint8 array without black bars."""
        rgb = crop_black_bars(convert_frame_to_rgb(self._reformatter, frame))
        height, width = rgb.shape[0], rgb.shape[1] * self._pixel_aspect_ratio
        scale = min(1.0, (self._max_side_length or np.inf) / max(height, width))
        rgb = resize_image(rgb, max(1, round(height * scale)), max(1, round(width * scale)))
        if frame.color_trc in {PQ_TRANSFER, HLG_TRANSFER}:
            rgb = apply_tone_mapping(rgb, frame.color_trc)
        is_transposed, row_step, column_step = _read_orientation(frame)
        rgb = rgb.swapaxes(0, 1) if is_transposed else rgb
        return np.array(rgb[::row_step, ::column_step], order="C")


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return whether to transpose `frame`, and then the row step and column step (1 or -1)."""
    # `frame.side_data` caches a reference cycle, which keeps the frame until garbage collection.
    display_matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore
    if display_matrix is None:
        return False, 1, 1
    # These are the upper left 2×2 elements of the 3×3 matrix.
    xx, xy, _, yx, yy = np.frombuffer(bytes(display_matrix), np.int32)[:5].tolist()
    if abs(xy) > abs(xx):
        return True, -1 if xy < 0 else 1, -1 if yx < 0 else 1
    return False, -1 if yy < 0 else 1, -1 if xx < 0 else 1
