"""Pixel format conversion of video frames with any color matrix.

FFmpeg's scaler rejects a frame whose matrix it does not implement. Such a frame is converted here
exactly if its matrix is YCgCo, and with the nearest implemented matrix otherwise. The integer codes
are those of ITU-T H.273.
"""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

_UNSPECIFIED_MATRICES = (2, 3)  # The code 3 is reserved.
_IMPLEMENTED_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
# These matrices are computed from the color primaries. Below is the nearest implemented matrix for
# each of the primaries; for the others, it is BT.709.
_CHROMATICITY_DERIVED_MATRICES = (12, 13)
_MATRIX_BY_PRIMARIES = {
    4: Colorspace.ITU601,
    6: Colorspace.SMPTE240M,
    7: Colorspace.SMPTE240M,
    8: Colorspace.BT2020,
    9: Colorspace.BT2020,
}
# These are the gains of the luma and chroma samples in YCgCo, YCgCo-Re and YCgCo-Ro. The last two
# store their samples with two bits and one bit more than the RGB signal, and with doubled chroma.
_YCGCO_GAINS = {8: (1, 1), 16: (4, 2), 17: (2, 1)}


def convert_frame_to_rgb(reformatter: VideoReformatter, frame: av.VideoFrame) -> np.ndarray:
    """Return `frame` as (H, W, 3) uint8 RGB, according to its color matrix and range."""
    has_chroma = len(frame.format.components) >= 3 and not frame.format.is_rgb
    if frame.colorspace in _YCGCO_GAINS and has_chroma:
        return _convert_ycgco_to_rgb(reformatter, frame)
    matrix = _select_substitute_matrix(frame)
    # Players assume BT.709 for untagged high-definition video, and BT.601 for smaller video.
    is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
    if frame.colorspace in _UNSPECIFIED_MATRICES:
        matrix = Colorspace.ITU709 if is_hd else Colorspace.ITU601
    rgb_frame = reformatter.reformat(frame, format="rgb24", src_colorspace=matrix, threads=1)
    return rgb_frame.to_ndarray()


def reformat_frame(
    reformatter: VideoReformatter,
    frame: av.VideoFrame,
    pixel_format: str,
    size: tuple[int, int],
    color_range: ColorRange | None = None,
) -> av.VideoFrame:
    """Convert `frame` to a YUV `pixel_format` and a (width, height) `size`, in the same matrix.

    A `color_range` of None keeps the range of `frame`.
    """
    matrix = _select_substitute_matrix(frame)
    return reformatter.reformat(
        frame, *size, pixel_format, matrix, matrix, dst_color_range=color_range, threads=1
    )


def _select_substitute_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Return the nearest implemented matrix, or None if that of `frame` is implemented."""
    if frame.colorspace in _IMPLEMENTED_MATRICES:
        return None
    if frame.colorspace in _CHROMATICITY_DERIVED_MATRICES:
        return _MATRIX_BY_PRIMARIES.get(frame.color_primaries, Colorspace.ITU709)
    # BT.2020 constant luminance, SMPTE ST 2085, ICtCp and IPT-C2 all encode wide-gamut video.
    return Colorspace.BT2020


def _convert_ycgco_to_rgb(reformatter: VideoReformatter, frame: av.VideoFrame) -> np.ndarray:
    samples = reformat_frame(reformatter, frame, "yuv444p16le", (frame.width, frame.height))
    # The rows compute R = Y − Cg + Co, G = Y + Cg and B = Y − Cg − Co, in 8-bit levels.
    luma_gain, chroma_gain = _YCGCO_GAINS[frame.colorspace]
    weights = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]]) / 256
    weights *= luma_gain, chroma_gain, chroma_gain
    offsets = -weights @ (0, 2**15, 2**15)  # The chroma samples are centered on 2**15.
    if frame.color_range != ColorRange.JPEG:  # Limited range runs from 16 to 235.
        weights, offsets = weights * 255 / 219, (offsets - 16) * 255 / 219
    rgb = cv2.transform(samples.to_ndarray(), np.column_stack([weights, offsets]))
    return np.minimum(rgb, 255).astype(np.uint8)
