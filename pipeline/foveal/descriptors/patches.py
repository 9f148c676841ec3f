"""Dense patch descriptors of color and of gradient orientations.

Every image is first resized to the same number of pixels, so that the cost per image is constant
and a thumbnail has nearly the same descriptors as the full-size image. The descriptors are
invariant to horizontal mirroring.
"""

from functools import cache

import cv2
import numpy as np

from foveal.descriptors.pooling import resize_to_area
from foveal.primitives.jit import kernel
from foveal.primitives.resize import resize_image

_RESIZED_AREA = 192 * 128  # The unit is pixels.
_CELL_SIZE = 4
_ORIENTATION_COUNT = 8
# The vertical coordinate of a patch ranges from minus this value to plus this value.
_MAX_Y_COORDINATE = 0.3
# This is added to each color variance, so that its logarithm is finite.
_VARIANCE_OFFSET = 4
# The "slant" of a patch is the sum of its orientation bins with these signs: the strength of one
# diagonal minus that of the other. Mirroring the patch negates it.
_SLANT_SIGNS = (0, 1, 0, -1, 0, 1, 0, -1)


def extract_dense_patches(rgb: np.ndarray) -> dict[str, np.ndarray]:
    """Compute four types of patch descriptor on grids of cells of 4×4 pixels.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
        The image.

    Returns
    -------
    dict of str to (feature_count, row_count, column_count) float32 array
        The last feature of each patch is its vertical coordinate in the image. The other
        features depend on the key. Indexes store the keys, so their spelling must not change.

        colour
            The means and the log variances of one cell in YCrCb.
        fine
            The orientation histograms of 2×2 cells at full resolution.
        medium
            The orientation histograms of 3×3 cells at half resolution.
        coarse
            The orientation histograms of 2×2 cells at quarter resolution.
    """
    ycrcb = cv2.cvtColor(resize_to_area(rgb, _RESIZED_AREA, 2 * _CELL_SIZE), cv2.COLOR_RGB2YCrCb)
    luma = cv2.extractChannel(ycrcb, 0).astype(np.float32)
    half_luma = resize_image(luma, luma.shape[0] // 2, luma.shape[1] // 2)
    quarter_luma = resize_image(half_luma, half_luma.shape[0] // 2, half_luma.shape[1] // 2)
    return {
        "colour": _extract_color_patches(ycrcb),
        "fine": _extract_gradient_patches(luma, patch_size=2, row_step=2),
        "medium": _extract_gradient_patches(half_luma, patch_size=3),
        "coarse": _extract_gradient_patches(quarter_luma, patch_size=2),
    }


def _allocate_patches(feature_count: int, row_count: int, column_count: int) -> np.ndarray:
    """Return an array of `feature_count` uninitialized features and the vertical coordinate."""
    patches = np.empty((feature_count + 1, row_count, column_count), np.float32)
    patches[-1] = _make_y_coordinates(row_count)
    return patches


@cache
def _make_y_coordinates(row_count: int) -> np.ndarray:
    return np.linspace(-_MAX_Y_COORDINATE, _MAX_Y_COORDINATE, row_count, dtype=np.float32)[:, None]


def _extract_color_patches(ycrcb: np.ndarray) -> np.ndarray:
    patches = _allocate_patches(6, ycrcb.shape[0] // _CELL_SIZE, ycrcb.shape[1] // _CELL_SIZE)
    _compute_cell_moments(ycrcb.reshape(len(ycrcb), -1), patches)
    variances = patches[3:6]
    np.log(variances, out=variances)
    # This factor gives the log variances about the same standard deviation as the means.
    variances *= 0.1
    return patches


def _extract_gradient_patches(luma: np.ndarray, patch_size: int, row_step: int = 1) -> np.ndarray:
    """Return patches of `patch_size` × `patch_size` cells, at every `row_step`-th row of cells."""
    row_count, column_count = luma.shape[0] // _CELL_SIZE, luma.shape[1] // _CELL_SIZE
    cells = np.empty((_ORIENTATION_COUNT, row_count, column_count), np.float32)
    _compute_cell_histograms(cv2.copyMakeBorder(luma, 1, 1, 1, 1, cv2.BORDER_REPLICATE), cells)
    grid_shape = (row_count - patch_size) // row_step + 1, column_count - patch_size + 1
    patches = _allocate_patches(_ORIENTATION_COUNT * patch_size**2, *grid_shape)
    histograms = patches[:-1].reshape(_ORIENTATION_COUNT, patch_size, patch_size, *grid_shape)
    _assemble_patches(cells, row_step, histograms)
    return patches


@kernel
def _compute_cell_moments(scanlines: np.ndarray, cells: np.ndarray) -> None:
    """Fill `cells[:3]` with means and `cells[3:6]` with variances of the YCrCb `scanlines`."""
    row_count, column_count = cells.shape[1:]
    level_sums = np.empty(3 * _CELL_SIZE * column_count, np.int32)
    square_sums = np.empty(3 * _CELL_SIZE * column_count, np.int32)
    pixel_weight = np.float32(1 / _CELL_SIZE**2)
    for row in range(row_count):
        level_sums[:], square_sums[:] = 0, 0
        for y in range(row * _CELL_SIZE, row * _CELL_SIZE + _CELL_SIZE):
            scanline = scanlines[y]
            for x in range(len(level_sums)):
                level_sums[x] += scanline[x]
                square_sums[x] += np.int32(scanline[x]) * np.int32(scanline[x])
        for channel in range(3):
            means, variances = cells[channel, row], cells[3 + channel, row]
            channel_levels, channel_squares = level_sums[channel:], square_sums[channel:]
            for column in range(column_count):
                level_sum = square_sum = np.float32(0)
                for x in range(_CELL_SIZE):
                    level_sum += np.float32(channel_levels[3 * (_CELL_SIZE * column + x)])
                    square_sum += np.float32(channel_squares[3 * (_CELL_SIZE * column + x)])
                mean = level_sum * pixel_weight
                variance = square_sum * pixel_weight - mean * mean
                variances[column] = variance + np.float32(_VARIANCE_OFFSET)
                # The signed square root expands the low saturations that most pixels have.
                chroma = mean * np.float32(1 / 128) - np.float32(1)
                chroma_root = np.copysign(np.sqrt(abs(chroma)), chroma)
                means[column] = chroma_root if channel > 0 else mean * np.float32(1 / 255)


@kernel
def _compute_cell_histograms(padded_luma: np.ndarray, cells: np.ndarray) -> None:
    """Fill `cells` with the square root of the mean gradient component along each orientation.

    A gradient is decomposed into two vectors along its two nearest orientations. These are 45°
    apart, so the component along an orientation is max(0, parallel − |normal|), where `parallel`
    and `normal` are the gradient's coordinates in the frame of that orientation. No angle is
    computed. Each pass over the image handles two opposite orientations.
    """
    row_count, column_count = cells.shape[1:]
    zero, pixel_weight = np.float32(0), np.float32(1 / _CELL_SIZE**2)
    forward = np.empty(_CELL_SIZE * column_count, np.float32)
    backward = np.empty(_CELL_SIZE * column_count, np.float32)
    for axis in range(_ORIENTATION_COUNT // 2):
        cos, sin = np.float32(np.cos(axis * np.pi / 4)), np.float32(np.sin(axis * np.pi / 4))
        for row in range(row_count):
            forward[:], backward[:] = 0, 0
            for y in range(row * _CELL_SIZE, row * _CELL_SIZE + _CELL_SIZE):
                above, scanline, below = padded_luma[y], padded_luma[y + 1], padded_luma[y + 2]
                for x in range(len(forward)):
                    dx, dy = scanline[x + 2] - scanline[x], below[x + 1] - above[x + 1]
                    parallel, normal = cos * dx + sin * dy, abs(cos * dy - sin * dx)
                    forward[x] += max(parallel - normal, zero)
                    backward[x] += max(-parallel - normal, zero)
            for sums, output in ((forward, cells[axis, row]), (backward, cells[axis + 4, row])):
                for column in range(column_count):
                    total = zero
                    for x in range(_CELL_SIZE):
                        total += sums[_CELL_SIZE * column + x]
                    output[column] = np.sqrt(total * pixel_weight)


@kernel
def _assemble_patches(cells: np.ndarray, row_step: int, patches: np.ndarray) -> None:
    """Concatenate adjacent cells into patches of at most unit length.

    A patch with a negative slant (see `_SLANT_SIGNS`) is mirrored. The axes of `patches` are the
    orientation, the row and column of the cell in the patch, and the row and column of the patch.
    """
    patch_size, row_count, column_count = patches.shape[2:]
    scales, slants = np.empty(column_count, np.float32), np.empty(column_count, np.float32)
    for row in range(row_count):
        top = row * row_step
        # The squared norms start above zero, so that noise in a uniform region is not amplified.
        scales[:], slants[:] = patch_size * patch_size, 0
        for orientation in range(_ORIENTATION_COUNT):
            sign = np.float32(_SLANT_SIGNS[orientation])
            for y in range(patch_size):
                for x in range(patch_size):
                    values = cells[orientation, top + y, x:]
                    for column in range(column_count):
                        scales[column] += values[column] * values[column]
                        slants[column] += sign * values[column]
        for column in range(column_count):
            scales[column] = np.float32(1) / np.sqrt(scales[column])
        for orientation in range(_ORIENTATION_COUNT):
            for y in range(patch_size):
                for x in range(patch_size):
                    values, out = cells[orientation, top + y, x:], patches[orientation, y, x, row]
                    # Mirroring maps the angle θ to 180° − θ, and reverses the cell columns.
                    mirrored_values = cells[(12 - orientation) % 8, top + y, patch_size - 1 - x :]
                    for column in range(column_count):
                        value, mirrored = values[column], mirrored_values[column]
                        out[column] = scales[column] * (value if slants[column] >= 0 else mirrored)
