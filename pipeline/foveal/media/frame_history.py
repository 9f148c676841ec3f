"""A ring buffer of a video's recent frames, as 64×36 thumbnails with statistics and histograms.

This is the only processing applied to every frame, so it reads the decoder's planes in place.
"""

# Numba unifies scalar types that mypy treats as distinct.
# mypy: disable-error-code="assignment, call-overload"

import re
from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from foveal.media.color_matrices import reformat_frame
from foveal.primitives.jit import kernel

WIDTH, HEIGHT = 64, 36  # This is the size of a thumbnail's luma plane.
LUMA_SIZE = WIDTH * HEIGHT
_CHROMA_SIZE = LUMA_SIZE // 4
MAX_HISTORY_FRAMES = 512
_LUMA_BIN_COUNT, _CHROMA_BIN_COUNT = 9, 12

# These identify the statistics of a frame, which are computed from 8-bit levels.
FRAME_DIFFERENCE = 0  # The mean absolute difference from the previous frame.
BRIGHTNESS = 1  # The mean luma of the center, which excludes black bars, logos and tickers.
CONTRAST = 2  # The standard deviation of the luma of the center.
SHARPNESS = 3  # The mean squared luma difference between vertically adjacent pixels.


class FrameHistory:
    """The thumbnails, statistics and color histograms of the last `MAX_HISTORY_FRAMES` frames.

    Methods take a frame's index in the video. The arrays that they return are views, which are
    overwritten `MAX_HISTORY_FRAMES` frames later.

    Attributes
    ----------
    frame_count : int
        The number of frames appended so far.
    """

    def __init__(self) -> None:
        self.frame_count = 0
        bin_count = _LUMA_BIN_COUNT * _CHROMA_BIN_COUNT**2
        self._thumbnails = np.zeros((MAX_HISTORY_FRAMES, LUMA_SIZE + 2 * _CHROMA_SIZE), np.uint8)
        self._statistics = np.zeros((MAX_HISTORY_FRAMES, 4), np.float32)
        self._histograms = np.zeros((MAX_HISTORY_FRAMES, bin_count), np.float32)
        self._reformatter = VideoReformatter()

    def append_frame(self, frame: av.VideoFrame) -> float:
        """Append `frame`, which may have any pixel format, and return its `FRAME_DIFFERENCE`."""
        bit_depth, planes = _get_planar_bit_depth(frame.format.name), frame.planes
        if not bit_depth or planes[0].line_size < 0:
            size = 4 * WIDTH, 4 * HEIGHT
            frame = reformat_frame(self._reformatter, frame, "yuv420p", size, ColorRange.MPEG)
            bit_depth, planes = 8, frame.planes
        y_plane, u_plane, v_plane = planes[:3]
        dtype = np.uint8 if bit_depth == 8 else np.uint16
        index = self.frame_count
        _fill_thumbnail(
            np.frombuffer(y_plane, dtype),
            np.frombuffer(u_plane, dtype),
            np.frombuffer(v_plane, dtype),
            (y_plane.height, y_plane.width, u_plane.height, u_plane.width),
            bit_depth,
            frame.color_range == ColorRange.JPEG,
            self.get_thumbnail(index),
        )
        self.frame_count += 1
        return _fill_statistics(self._thumbnails, self._statistics, self._histograms, index)

    def get_thumbnail(self, index: int) -> np.ndarray:
        """Return the flat uint8 thumbnail of frame `index`: 64×36 Y, then 32×18 U, then 32×18 V."""
        return self._thumbnails[index % MAX_HISTORY_FRAMES]

    def get_histogram(self, index: int) -> np.ndarray:
        """Return the flat 9×12×12 YUV histogram of frame `index`, which sums to 1."""
        return self._histograms[index % MAX_HISTORY_FRAMES]

    def get_statistic(self, index: int, statistic: int) -> float:
        """Return a `statistic` of frame `index`, such as `BRIGHTNESS`."""
        return self._statistics.item(index % MAX_HISTORY_FRAMES, statistic)

    def is_black(self, index: int, max_contrast: float = 2.5) -> bool:
        """Return whether frame `index` is dark and its `CONTRAST` is below `max_contrast`."""
        is_uniform = self.get_statistic(index, CONTRAST) < max_contrast
        return is_uniform and self.get_statistic(index, BRIGHTNESS) < 28


@cache
def _get_planar_bit_depth(pixel_format: str) -> int:
    """Return the bits per sample of a planar YUV `pixel_format`, or 0 for any other format."""
    match = re.fullmatch(r"yuv[aj]?4\d\dp(?:(\d+)le)?", pixel_format)
    return int(match[1] or 8) if match else 0


@kernel
def _fill_thumbnail(
    y_plane: np.ndarray,
    u_plane: np.ndarray,
    v_plane: np.ndarray,
    plane_sizes: tuple[int, int, int, int],
    bit_depth: int,
    is_full_range: bool,
    thumbnail: np.ndarray,
) -> None:
    """Downscale three planes into `thumbnail`, converting them to 8-bit limited range.

    `plane_sizes` holds the height and width of the luma plane, then those of the chroma planes.
    """
    gain = (219 / 255 if is_full_range else 1.0) / (1 << (bit_depth - 8))
    luma_offset, chroma_offset = (16.0, 128 * 36 / 255) if is_full_range else (0.0, 0.0)
    u_output, v_output = thumbnail[LUMA_SIZE:-_CHROMA_SIZE], thumbnail[-_CHROMA_SIZE:]
    _downscale_plane(y_plane, plane_sizes[:2], gain, luma_offset, thumbnail[:LUMA_SIZE], WIDTH)
    _downscale_plane(u_plane, plane_sizes[2:], gain, chroma_offset, u_output, WIDTH // 2)
    _downscale_plane(v_plane, plane_sizes[2:], gain, chroma_offset, v_output, WIDTH // 2)


@kernel
def _downscale_plane(
    plane: np.ndarray,
    plane_size: tuple[int, int],
    gain: float,
    offset: float,
    output: np.ndarray,
    column_count: int,
) -> None:
    """Set each pixel of `output` to `gain` × the mean of three of its source rows + `offset`.

    The three rows are summed first, because that loop is vectorized.
    """
    height, width = plane_size
    stride, row_count = len(plane) // height, len(output) // column_count
    column_sums = np.empty(width, np.uint32)
    edges = np.empty(column_count + 1, np.uint32)
    for column in range(column_count + 1):
        edges[column] = column * width // column_count
    for row in range(row_count):
        upper = plane[(6 * row + 1) * height // (6 * row_count) * stride :]
        middle = plane[(6 * row + 3) * height // (6 * row_count) * stride :]
        lower = plane[(6 * row + 5) * height // (6 * row_count) * stride :]
        for x in range(width):
            column_sums[x] = upper[x] + middle[x] + lower[x]
        output_row = output[row * column_count :]
        for column in range(column_count):
            left = edges[column]
            total, sum_count = column_sums[left], 1
            for x in range(left + np.uint32(1), edges[column + 1]):
                total += column_sums[np.uint32(x)]
                sum_count += 1
            output_row[column] = min(255.0, total * gain / (3 * sum_count) + offset + 0.5)


@kernel
def _fill_statistics(
    thumbnails: np.ndarray, statistics: np.ndarray, histograms: np.ndarray, index: int
) -> float:
    """Store the statistics and histogram of frame `index`, and return its `FRAME_DIFFERENCE`."""
    current = thumbnails[index % MAX_HISTORY_FRAMES]
    previous = thumbnails[max(index - 1, 0) % MAX_HISTORY_FRAMES]
    difference_sum = gradient_energy = luma_sum = square_sum = pixel_count = 0
    for i in range(len(current)):
        difference_sum += abs(np.int32(current[i]) - np.int32(previous[i]))
    for i in range(LUMA_SIZE - WIDTH):
        gradient_energy += (np.int32(current[i]) - np.int32(current[i + WIDTH])) ** 2
    for row in range(HEIGHT // 6, HEIGHT * 3 // 4):
        for luma in current[row * WIDTH + WIDTH // 7 : (row + 1) * WIDTH - WIDTH // 7]:
            luma_sum += np.int32(luma)
            square_sum += np.int32(luma) * np.int32(luma)
            pixel_count += 1
    output = statistics[index % MAX_HISTORY_FRAMES]
    output[FRAME_DIFFERENCE] = difference_sum / LUMA_SIZE
    output[BRIGHTNESS] = luma_sum / pixel_count
    output[CONTRAST] = np.sqrt(max(0.0, square_sum / pixel_count - (luma_sum / pixel_count) ** 2))
    output[SHARPNESS] = gradient_energy / LUMA_SIZE
    _fill_histogram(current, histograms[index % MAX_HISTORY_FRAMES])
    return difference_sum / LUMA_SIZE


@kernel
def _fill_histogram(thumbnail: np.ndarray, histogram: np.ndarray) -> None:
    """Store the normalized YUV histogram of `thumbnail` in `histogram`.

    Each pixel is divided among adjacent bins by trilinear interpolation of its bin coordinates
    (y, u, v), so that a small change of color is a small change of the histogram.
    """
    histogram[:] = 0
    max_coordinate = _CHROMA_BIN_COUNT - 1.001
    for pixel in range(_CHROMA_SIZE):
        y = thumbnail[pixel // (WIDTH // 2) * 2 * WIDTH + pixel % (WIDTH // 2) * 2] / 32
        # Chroma bins are 10 levels wide around neutral. Higher saturations go to the outer bins.
        u = min(max(thumbnail[LUMA_SIZE + pixel] / 10 - 7.3, 0.0), max_coordinate)
        v = min(max(thumbnail[LUMA_SIZE + _CHROMA_SIZE + pixel] / 10 - 7.3, 0.0), max_coordinate)
        first_bin = (int(y) * _CHROMA_BIN_COUNT + int(u)) * _CHROMA_BIN_COUNT + int(v)
        y, u, v = y - int(y), u - int(u), v - int(v)
        for i in range(2):
            for j in range(2):
                weight = (y if i else 1 - y) * (u if j else 1 - u) / _CHROMA_SIZE
                bin_index = np.uintp(first_bin + (i * _CHROMA_BIN_COUNT + j) * _CHROMA_BIN_COUNT)
                histogram[bin_index] += weight * (1 - v)
                histogram[bin_index + np.uintp(1)] += weight * v
