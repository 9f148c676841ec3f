"""The MPEG-7 edge histogram (Won, Park and Park 2002), without its 3-bit quantization."""

import numpy as np

from foveal.primitives.jit import kernel

_GRID_SIZE = 4
_EDGE_TYPE_COUNT = 5
_TARGET_CELL_COUNT = 1100
_MIN_EDGE_STRENGTH = 11  # in gray levels


def compute_edge_histogram(luma: np.ndarray) -> np.ndarray:
    """Compute the frequency of five edge types in each window of a 4×4 grid.

    The image is divided into about 1,100 square cells, which the standard calls image blocks.
    Each cell is assigned the edge type of its strongest filter response, or no type if every
    response is below the threshold.

    Parameters
    ----------
    luma : (height, width) uint8 array
        The grayscale image.

    Returns
    -------
    (4, 4, 5) float32 array
        For each window, the fraction of its cells that have a vertical, horizontal, 45°, 135° and
        non-directional edge. A window without a cell has zeros.
    """
    half_side = max(1, int((luma.size / _TARGET_CELL_COUNT) ** 0.5 / 2))
    counts = np.zeros((_GRID_SIZE, _GRID_SIZE, _EDGE_TYPE_COUNT + 1), np.float32)
    _count_edge_types(luma, half_side, counts)
    return counts[..., :-1] / np.maximum(counts.sum(axis=2, keepdims=True), 1)


@kernel
def _count_edge_types(luma: np.ndarray, half_side: int, counts: np.ndarray) -> None:
    """Add each cell to the bin of its edge type in `counts`, or to the last bin if it has none.

    The filters apply to a, b, c and d, which are the pixel sums of the top-left, top-right,
    bottom-left and bottom-right quadrants of a cell.
    """
    height, width = luma.shape
    upper_sums, lower_sums = np.empty(width, np.int32), np.empty(width, np.int32)
    for top in range(0, height - 2 * half_side + 1, 2 * half_side):
        upper_sums[:], lower_sums[:] = 0, 0
        for y in range(top, top + half_side):
            for x in range(width):
                upper_sums[x] += luma[y, x]
                lower_sums[x] += luma[y + half_side, x]
        for left in range(0, width - 2 * half_side + 1, 2 * half_side):
            a = b = c = d = 0
            for x in range(left, left + half_side):
                a, b = a + upper_sums[x], b + upper_sums[x + half_side]
                c, d = c + lower_sums[x], d + lower_sums[x + half_side]
            # The squared responses are integers, so ties are exact.
            responses = (
                (a - b + c - d) ** 2,
                (a + b - c - d) ** 2,
                2 * (a - d) ** 2,
                2 * (b - c) ** 2,
                4 * (a - b - c + d) ** 2,
            )
            strongest_type, max_response = (
                _EDGE_TYPE_COUNT,
                (_MIN_EDGE_STRENGTH * half_side**2) ** 2 - 1,
            )
            for edge_type in range(_EDGE_TYPE_COUNT):
                if responses[edge_type] > max_response:
                    strongest_type, max_response = edge_type, responses[edge_type]
            counts[_GRID_SIZE * top // height, _GRID_SIZE * left // width, strongest_type] += 1
