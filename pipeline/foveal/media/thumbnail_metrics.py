"""Metrics that compare two video frames through the thumbnails and histograms of `FrameHistory`.

Each metric is invariant to some change that occurs within a shot, such as motion or lighting.
"""

# Numba unifies scalar types that mypy treats as distinct.
# mypy: disable-error-code="assignment, return-value"

import numpy as np

from foveal.media.frame_history import HEIGHT, LUMA_SIZE, WIDTH
from foveal.primitives.jit import kernel

_BLOCK_WIDTH, _BLOCK_HEIGHT = 16, 12
_MAX_SHIFT_X, _MAX_SHIFT_Y = 8, 4  # Block matching searches about an eighth of the frame each way.
_MAX_BAR_LUMA = 20


@kernel
def compute_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean absolute difference of two thumbnails, in 8-bit levels.

    The result is the mean luma difference plus half the mean chroma difference, like the
    `FRAME_DIFFERENCE` statistic.
    """
    total = 0
    for i in range(len(first)):
        total += abs(np.int32(first[i]) - np.int32(second[i]))
    return total / LUMA_SIZE


@kernel
def compute_color_change(first: np.ndarray, second: np.ndarray) -> float:
    """Return the total variation distance between two color histograms, from 0 to 1.

    It is the fraction of the frame whose colors are new, and it is invariant to motion.
    """
    total = np.float32(0)
    for i in range(len(first)):
        total += abs(first[i] - second[i])
    return total / 2


@kernel
def compute_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return the block-matching correlation between the textures of two thumbnails.

    Each of the twelve blocks of `first` contributes its maximum correlation with `second` over all
    shifts in the search range, so the result is invariant to lighting and translation. It is 1 for
    identical frames, about 0.3 for unrelated frames, and 0 if either frame has no texture.
    """
    top, bottom = _find_content_range(first, second, (HEIGHT, WIDTH), (WIDTH, 1))
    left, right = _find_content_range(first, second, (WIDTH, HEIGHT), (1, WIDTH))
    template, template_energy = _compute_texture(first, top, bottom, left, right)
    target, target_energy = _compute_texture(second, top, bottom, left, right)
    # Each column of blocks is copied with its margins into `strip`, so that the dot product at any
    # shift is one contiguous loop.
    stride = _BLOCK_WIDTH + 2 * _MAX_SHIFT_X
    block = np.zeros(_BLOCK_HEIGHT * stride, np.float32)
    strip = np.zeros((len(target) + 1) * stride, np.float32)
    total = 0.0
    for x in range(0, WIDTH, _BLOCK_WIDTH):
        for row in range(len(target)):
            _copy_values(target[row, x:], strip[row * stride :], stride)
        for y in range(0, HEIGHT, _BLOCK_HEIGHT):
            for row in range(_BLOCK_HEIGHT):
                template_row = template[_MAX_SHIFT_Y + y + row, _MAX_SHIFT_X + x :]
                _copy_values(template_row, block[row * stride :], _BLOCK_WIDTH)
            max_product = np.float32(0)
            for shift_y in range(2 * _MAX_SHIFT_Y + 1):
                for shift_x in range(2 * _MAX_SHIFT_X + 1):
                    offset = np.uintp((y + shift_y) * stride + shift_x)
                    product = np.float32(0)
                    for i in range(_BLOCK_HEIGHT * stride):
                        product += block[i] * strip[offset + np.uintp(i)]
                    max_product = max(max_product, product)
            total += max_product
    return total / (np.sqrt(template_energy * target_energy) + 0.002 * LUMA_SIZE)


@kernel
def _copy_values(source: np.ndarray, destination: np.ndarray, value_count: int) -> None:
    for i in range(value_count):
        destination[i] = source[i]


@kernel
def _find_content_range(
    first: np.ndarray, second: np.ndarray, shape: tuple[int, int], strides: tuple[int, int]
) -> tuple[int, int]:
    """Return the start and stop of the rows inside any black bars.

    `shape` and `strides` describe the luma plane of both thumbnails; reverse them to find columns.
    The edges of the bars are excluded, because they would match between any two shots.
    """
    first_row, last_row = shape[0], -1
    for row in range(shape[0]):
        for column in range(shape[1]):
            offset = row * strides[0] + column * strides[1]
            if first[offset] > _MAX_BAR_LUMA or second[offset] > _MAX_BAR_LUMA:
                first_row, last_row = min(first_row, row), row
                break
    return first_row + (first_row > 0), last_row + (last_row == shape[0] - 1)


@kernel
def _compute_texture(
    thumbnail: np.ndarray, top: int, bottom: int, left: int, right: int
) -> tuple[np.ndarray, float]:
    """Return the Laplacian of the luma within the given bounds, and its sum of squares.

    The Laplacian is compressed into (-1, 1) and padded with zeros by the maximum shift.
    """
    texture = np.zeros((HEIGHT + 2 * _MAX_SHIFT_Y, WIDTH + 2 * _MAX_SHIFT_X), np.float32)
    energy = np.float32(0)
    for y in range(top + 2, bottom - 2):
        above = thumbnail[(y - 2) * WIDTH + left :]
        center = thumbnail[y * WIDTH + left :]
        below = thumbnail[(y + 2) * WIDTH + left :]
        output = texture[y + _MAX_SHIFT_Y, _MAX_SHIFT_X + left + 2 :]
        for x in range(right - left - 4):
            neighbor_sum = np.float32(above[x + 2] + below[x + 2] + center[x] + center[x + 4])
            laplacian = np.float32(4) * np.float32(center[x + 2]) - neighbor_sum
            output[x] = laplacian / (abs(laplacian) + np.float32(12))
            energy += output[x] * output[x]
    return texture, energy


@kernel
def compute_dissolve_score(first: np.ndarray, middle: np.ndarray, last: np.ndarray) -> float:
    """Return 1 if the thumbnail `middle` is an even blend of the others, and about 0 for motion.

    Let a, m and b be the luma gradients of `first`, `middle` and `last`. If m = (a + b)/2, the
    parallelogram law gives 2(a² + b²) − 4m² = (a − b)². The score is the ratio of the left side,
    the observed loss of gradient energy, to the right side, the expected loss. The loss remains if
    both shots move during the dissolve, and a static overlay contributes to neither side.
    """
    weighted_sum = weight_sum = 0.0
    for top in range(0, HEIGHT, _BLOCK_HEIGHT):
        for left in range(0, WIDTH, _BLOCK_WIDTH):
            observed_loss = expected_loss = 0
            for y in range(max(top, 1), top + _BLOCK_HEIGHT):
                for x in range(max(left, 1), left + _BLOCK_WIDTH):
                    offset = np.uintp(y * WIDTH + x)
                    for neighbor in (offset - np.uintp(1), offset - np.uintp(WIDTH)):
                        a = np.int32(first[offset]) - np.int32(first[neighbor])
                        b = np.int32(last[offset]) - np.int32(last[neighbor])
                        m = np.int32(middle[offset]) - np.int32(middle[neighbor])
                        observed_loss += 2 * (a * a + b * b) - 4 * m * m
                        expected_loss += (a - b) * (a - b)
            # The ratio is clipped per block, so that one appearing object cannot dominate.
            weight = np.sqrt(expected_loss + 4.0)
            weighted_sum += weight * min(max(observed_loss / (expected_loss + 160), -1.0), 1.2)
            weight_sum += weight
    return weighted_sum / weight_sum
