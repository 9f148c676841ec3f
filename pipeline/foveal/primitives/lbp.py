"""Local binary patterns (Ojala, Pietikäinen and Mäenpää 2002)."""

import cv2
import numpy as np

from foveal.primitives.jit import kernel


def compute_lbp_codes(channel: np.ndarray) -> np.ndarray:
    """Compute the local binary pattern of each pixel from its 8 neighbors at radius 1.

    Parameters
    ----------
    channel : (H, W) uint8 array
        One image channel. It is padded by replicating its border pixels.

    Returns
    -------
    (H, W) uint8 array
        Bit 0 is the top-left neighbor, and the following bits continue clockwise. A bit is set if
        the neighbor is greater than or equal to the center pixel.
    """
    codes = np.empty(channel.shape, np.uint8)
    _compare_with_neighbors(cv2.copyMakeBorder(channel, 1, 1, 1, 1, cv2.BORDER_REPLICATE), codes)
    return codes


@kernel
def _compare_with_neighbors(padded: np.ndarray, codes: np.ndarray) -> None:
    for y in range(codes.shape[0]):
        above, row, below, code_row = padded[y], padded[y + 1], padded[y + 2], codes[y]
        for x in range(codes.shape[1]):
            center = row[x + 1]
            code_row[x] = (
                (above[x] >= center)
                | (above[x + 1] >= center) << 1
                | (above[x + 2] >= center) << 2
                | (row[x + 2] >= center) << 3
                | (below[x + 2] >= center) << 4
                | (below[x + 1] >= center) << 5
                | (below[x] >= center) << 6
                | (row[x] >= center) << 7
            )
