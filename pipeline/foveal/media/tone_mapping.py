"""Tone mapping of high-dynamic-range video, which phones record by default, to standard range.

FFmpeg can do this too, but it spends seconds on building a lookup table for each file.
"""

import cv2
import numpy as np

PQ_TRANSFER, HLG_TRANSFER = 16, 18  # These are transfer characteristics of ITU-T H.273.
_REFERENCE_WHITE_NITS = 203
_KNEE = 0.6  # The tone curve compresses light above this fraction of the reference white.
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def apply_tone_mapping(rgb: np.ndarray, transfer: int) -> np.ndarray:
    """Convert a BT.2100 image to BT.709.

    Parameters
    ----------
    rgb : ndarray of uint8, shape (H, W, 3)
        The nonlinear signal, with BT.2020 primaries.
    transfer : {PQ_TRANSFER, HLG_TRANSFER}
        The transfer function of `rgb`.

    Returns
    -------
    ndarray of uint8, shape (H, W, 3)
        The image with BT.709 primaries and a gamma of 2.4.
    """
    lookup_table = _convert_to_nits(np.arange(256) / 255, transfer) / _REFERENCE_WHITE_NITS
    linear = cv2.LUT(rgb, lookup_table.astype(np.float32))
    linear = np.maximum(cv2.transform(linear, _BT2020_TO_BT709), 0)
    # All three channels are multiplied by the gain of the brightest, which preserves the hue.
    peak = np.maximum(linear.max(axis=2, keepdims=True), _KNEE)
    linear *= (_KNEE + (1 - _KNEE) * np.tanh((peak - _KNEE) / (1 - _KNEE))) / peak
    return (255 * linear ** (1 / 2.4) + 0.5).astype(np.uint8)


def _convert_to_nits(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Return the displayed luminance of a `signal` in [0, 1], with the constants of BT.2100."""
    if transfer == PQ_TRANSFER:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        return 10_000 * ratio ** (1 / 0.1593017578125)
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return 1000 * np.where(signal <= 0.5, signal**2 / 3, highlights) ** 1.2
