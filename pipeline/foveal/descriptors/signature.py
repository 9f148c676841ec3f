"""Image signatures: small thumbnails that duplicate detection compares.

A signature covers the content of an image, which is what remains after uniform bars (such as
letterboxing) are cropped from its sides. It is a record of bytes. Blocks are stored as float32,
which represents 24-bit integers exactly, so three bytes are packed into each value.
"""

import zlib

import cv2
import numpy as np

# These are the side lengths, in pixels, of the luma thumbnail and the chroma thumbnail.
LUMA_SIDE = 32
CHROMA_SIDE = 6

_RECORD_DTYPE = np.dtype(
    [
        ("luma", np.uint8, (LUMA_SIDE, LUMA_SIDE)),
        ("chroma", np.uint8, (CHROMA_SIDE, CHROMA_SIDE, 2)),
        # The bar widths are ((top, bottom), (left, right)), in 256ths of the image's side.
        ("bars", np.uint8, (2, 2)),
        # The CRC-32 of the grayscale image is the only way to compare featureless images.
        ("checksum", "<u4"),
    ]
)
# Compression leaves ringing of up to this many gray levels in a uniform bar.
_BAR_TOLERANCE_LEVELS = 20
# Bars are cropped only if at least this fraction of the side remains.
_MIN_CONTENT_FRACTION = 1 / 8


def compute_signature(rgb: np.ndarray) -> np.ndarray:
    """Compute the packed signature of an image.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
        The image.

    Returns
    -------
    (368,) float32 array
        The packed record, which `unpack_signatures` decodes.
    """
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    (top, bottom), (left, right) = bounds = _find_content_bounds(gray)
    # INTER_AREA is fast only for integer ratios, so each thumbnail is resized in two steps.
    luma = cv2.resize(gray[top:bottom, left:right], (4 * LUMA_SIDE,) * 2)
    # Without the blur, different crops of a fine texture would alias differently.
    luma = cv2.blur(luma, (5, 5))
    colors = cv2.resize(rgb[top:bottom, left:right], (8 * CHROMA_SIDE,) * 2)
    colors = cv2.resize(colors, (CHROMA_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    record = np.zeros(1, _RECORD_DTYPE)
    record["luma"] = cv2.resize(luma, (LUMA_SIDE, LUMA_SIDE), interpolation=cv2.INTER_AREA)
    record["chroma"] = cv2.cvtColor(colors, cv2.COLOR_RGB2YCrCb)[..., 1:]
    record["bars"] = [
        (round(256 * start / length), round(256 * (length - stop) / length))
        for (start, stop), length in zip(bounds, gray.shape, strict=True)
    ]
    record["checksum"] = zlib.crc32(gray.data)
    return record.view(np.uint8).reshape(-1, 3) @ np.array([1, 1 << 8, 1 << 16], np.float32)


def unpack_signatures(signatures: np.ndarray) -> np.ndarray:
    """Decode packed signatures.

    Parameters
    ----------
    signatures : (item_count, 368) float32 array
        The stored values of a signature block.

    Returns
    -------
    (item_count,) structured array
        Records with the fields "luma" (32, 32), "chroma" (6, 6, 2), "bars" (2, 2) and "checksum".
    """
    padded_bytes = signatures.astype("<i4").view(np.uint8).reshape(len(signatures), -1, 4)
    # This color conversion is a fast way to drop every fourth byte.
    record_bytes = cv2.cvtColor(padded_bytes, cv2.COLOR_RGBA2RGB)
    return record_bytes.reshape(len(signatures), -1).view(_RECORD_DTYPE)[:, 0]


def get_content_fractions(records: np.ndarray) -> np.ndarray:
    """Return the fractions of height and width that are not bars, with shape (len(records), 2)."""
    return 1 - records["bars"].sum(axis=2) / 256


def has_uniform_background(records: np.ndarray) -> np.ndarray:
    """Return a mask of the `records` whose four corners have nearly the same gray level.

    The bars that were cropped from such an image may be part of its background.
    """
    corners = records["luma"][:, :: LUMA_SIDE - 1, :: LUMA_SIDE - 1]
    return np.ptp(corners, axis=(1, 2)) <= _BAR_TOLERANCE_LEVELS


def has_color(records: np.ndarray) -> np.ndarray:
    """Return a mask of the `records` with a chroma value more than one level from neutral (128)."""
    chroma = records["chroma"]
    return (chroma.max(axis=(1, 2, 3)) > 129) | (chroma.min(axis=(1, 2, 3)) < 127)


def _find_content_bounds(gray: np.ndarray) -> list[tuple[int, int]]:
    """Return the (start, stop) of the rows and of the columns that remain after cropping bars.

    A uniform background is cropped too, because it is indistinguishable from a bar. Each axis is
    processed twice, to find a background that lies inside bars of another color.
    """
    bounds = [(0, gray.shape[0]), (0, gray.shape[1])]
    for axis in (0, 1, 0, 1):
        content = gray[slice(*bounds[0]), slice(*bounds[1])]
        start, stop = _find_content_rows(content.T if axis == 1 else content)
        if stop - start >= _MIN_CONTENT_FRACTION * gray.shape[axis]:
            bounds[axis] = (bounds[axis][0] + start, bounds[axis][0] + stop)
    return bounds


def _find_content_rows(gray: np.ndarray) -> tuple[int, int]:
    """Return the (start, stop) of the rows between a top and a bottom bar of the same level."""
    first_and_last_rows = gray[:: max(1, len(gray) - 1)]
    min_level, max_level = cv2.minMaxLoc(first_and_last_rows)[:2]
    if max_level - min_level > _BAR_TOLERANCE_LEVELS:
        return 0, len(gray)
    bar_level = (min_level + max_level) / 2
    brighter_mask = gray.max(axis=1) > bar_level + _BAR_TOLERANCE_LEVELS
    darker_mask = gray.min(axis=1) < bar_level - _BAR_TOLERANCE_LEVELS
    row_indices = np.flatnonzero(brighter_mask | darker_mask)
    return (int(row_indices[0]), int(row_indices[-1]) + 1) if len(row_indices) else (0, len(gray))
