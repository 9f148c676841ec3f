"""Removal of letterbox and pillarbox bars from video frames."""

import numpy as np

_MAX_BAR_LEVEL = 20  # Compression leaves black bars slightly above 0.
_SAMPLE_COUNT_PER_ROW = 64


def crop_black_bars(rgb: np.ndarray) -> np.ndarray:
    """Return a view of the (H, W, 3) uint8 image `rgb` without its black bars.

    Bars come in opposite pairs and end in a straight edge. This distinguishes them from dark
    content, such as a night sky or an object on a black background.
    """
    rgb = rgb[_find_content_rows(rgb, allow_subtitles=True)]
    return rgb[:, _find_content_rows(rgb.swapaxes(0, 1), allow_subtitles=False)]


def _find_content_rows(rgb: np.ndarray, allow_subtitles: bool) -> slice:
    """Return the rows between the top and bottom bars, or all rows if there are no bars."""
    height, width = rgb.shape[:2]
    if np.median(_compute_channel_maximum(rgb[0])) > _MAX_BAR_LEVEL:
        return slice(None)
    samples = _compute_channel_maximum(rgb[:, :: max(1, width // _SAMPLE_COUNT_PER_ROW)])
    nonblack_fractions = (samples > _MAX_BAR_LEVEL).mean(axis=1)
    content_rows = np.flatnonzero(nonblack_fractions > 0.02)
    if len(content_rows) < height / 5:
        return slice(None)
    # `top` and `bottom` are the heights of the black margins.
    top, bottom = int(content_rows[0]), height - 1 - int(content_rows[-1])
    edge_height = 3 + height // 270  # Scaling and compression blur the edge of a bar.
    is_top_straight = nonblack_fractions[top : top + edge_height].max() > 0.5
    is_bottom_straight = nonblack_fractions[::-1][bottom : bottom + edge_height].max() > 0.5
    min_margin = min(top, bottom)
    # Dark content can only enlarge a margin. Only subtitles reduce one, and only at the bottom.
    is_top_bar = is_top_straight and (top < bottom + edge_height or allow_subtitles)
    is_bottom_bar = is_bottom_straight and bottom < top + edge_height
    if not min_margin or not (is_top_bar or is_bottom_bar):
        return slice(None)
    # A bar that adjoins dark content has no visible edge, so it is assumed to match the other bar.
    start = top if is_top_straight else min_margin
    return slice(start, height - (bottom if is_bottom_straight else min_margin))


def _compute_channel_maximum(rgb: np.ndarray) -> np.ndarray:
    """Return each pixel's largest channel. `max` is many times slower along an axis of 3."""
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])
