"""Tests that distinguish cuts, dissolves and wipes from motion and changes of lighting.

The thresholds and weights were tuned on spliced sequences; docs/video.md reports the accuracy.
`thumbnail_metrics` defines the terms difference, color change and similarity. The frame difference
of a frame is its difference from the previous frame.
"""

import math

from foveal.media import thumbnail_metrics
from foveal.media.frame_history import BRIGHTNESS, CONTRAST, FRAME_DIFFERENCE, FrameHistory

MAX_FLASH_FRAMES = 5  # A change that reverts within this many frames is not a transition.
MIN_CUT_DIFFERENCE = 3.0  # The unit is 8-bit levels.
_MIN_COLOR_CHANGE = 0.1
_CHANCE_SIMILARITY = 0.35  # Unrelated frames reach this similarity.
_MAX_CUT_SIMILARITY = 0.7  # More similar frames belong to the same shot.


class TransitionClassifier:
    """Comparisons between the frames in `history`. Methods identify frames by their indices."""

    def __init__(self, history: FrameHistory) -> None:
        self._history = history

    def is_cut(self, index: int) -> bool:
        """Return whether frame `index` starts an abrupt, lasting change that is not motion."""
        difference = self._get_frame_difference(index)
        if difference < MIN_CUT_DIFFERENCE:
            return False
        start = max(index - MAX_FLASH_FRAMES, 0)
        stop = min(index + MAX_FLASH_FRAMES, self._history.frame_count)
        # A cut is a local maximum of the frame difference.
        adjacent_indices = index - 1, min(index + 1, stop - 1)
        if difference < max(map(self._get_frame_difference, adjacent_indices)):
            return False
        neighbors = [i for i in range(start + 1, stop) if i != index]
        abruptness = self._compute_abruptness(index, neighbors)
        if abruptness <= 1:
            return False
        # Each pair has one frame on either side of the possible cut. Around a flash, some match.
        pairs = [(index - 1, later) for later in range(index, stop)]
        pairs += [(earlier, index) for earlier in range(start, index - 1)]
        if min(self._compute_difference(*pair) for pair in pairs) < 0.6 * difference:
            return False
        # The more similar the two sides are, the more abrupt the change must be.
        max_similarity = min(_CHANCE_SIMILARITY + math.log(abruptness) / 4, _MAX_CUT_SIMILARITY)
        return all(self.compute_similarity(*pair) < max_similarity for pair in pairs)

    def score_gradual_transition(
        self, first: int, last: int, context_first: int, context_last: int
    ) -> float:
        """Return a score that is positive if a window contains a dissolve or a wipe.

        The cheap tests run first, and they reject nearly every window.

        Parameters
        ----------
        first, last : int
            The first and last frame of the window.
        context_first, context_last : int
            The first and last frame of a slightly larger window that contains no cut.
        """
        compute_color_change = self.compute_color_change
        color_change = compute_color_change(first, last)
        if color_change < _MIN_COLOR_CHANGE:
            return 0.0
        # The change must persist outside the window, which rules out a flash at either end.
        before = max(first - MAX_FLASH_FRAMES, context_first)
        after = min(last + MAX_FLASH_FRAMES, context_last)
        color_change = min(
            color_change, compute_color_change(before, last), compute_color_change(first, after)
        )
        difference = self._compute_difference(first, last)
        if color_change < _MIN_COLOR_CHANGE or difference < 2 * MIN_CUT_DIFFERENCE:
            return 0.0
        # `motion` is 0 if each pixel of the middle frame lies between its values in the first and
        # last frames, and about 1 in fast motion.
        middle = (first + last) // 2
        path_sum = self._compute_difference(first, middle) + self._compute_difference(middle, last)
        motion = path_sum / difference - 1
        # In a dissolve, the middle frame is a blend of two images.
        thumbnails = map(self._history.get_thumbnail, (first, middle, last))
        dissolve_score = thumbnail_metrics.compute_dissolve_score(*thumbnails)
        dissolve_score = dissolve_score + 0.6 * color_change - 0.3 * motion - 0.72
        # In a wipe or an effect, new colors appear, each pixel changes once, and the change stops.
        context_change = max(
            compute_color_change(context_first, first), compute_color_change(last, context_last)
        )
        context_penalty = min(context_change / color_change, 1) / 2
        wipe_score = math.log(color_change / 0.27) - motion - context_penalty
        max_score = max(dissolve_score, wipe_score)
        if max_score <= 0 or self._compute_difference(before, after) < difference / 2:
            return 0.0
        frame_differences = [self._get_frame_difference(i + 1) for i in range(first, last)]
        is_abrupt = max(frame_differences) > 0.8 * difference  # `is_cut` handles this case.
        if is_abrupt or self._is_lighting_change(first, last, difference):
            return 0.0
        wipe_score -= 0.2 * math.log(sum(frame_differences) / difference)
        similarity = self.compute_similarity(first, last)
        if similarity > 0.65:
            return 0.0
        score = max(dissolve_score, wipe_score if similarity < 0.5 else 0)
        return score - max(similarity - _CHANCE_SIMILARITY, 0) / 2

    def find_midpoint(self, first: int, last: int) -> int:
        """Return the first frame whose colors are closer to those of `last` than of `first`."""
        return first + sum(
            self.compute_color_change(first, index) <= self.compute_color_change(index, last)
            for index in range(first, last)
        )

    def compute_similarity(self, first: int, second: int) -> float:
        """Return the texture similarity of the frames `first` and `second`, from 0 to about 1."""
        get_thumbnail = self._history.get_thumbnail
        return thumbnail_metrics.compute_similarity(get_thumbnail(first), get_thumbnail(second))

    def compute_color_change(self, first: int, second: int) -> float:
        """Return the color change between the frames `first` and `second`, from 0 to 1."""
        get_histogram = self._history.get_histogram
        return thumbnail_metrics.compute_color_change(get_histogram(first), get_histogram(second))

    def _compute_difference(self, first: int, second: int) -> float:
        get_thumbnail = self._history.get_thumbnail
        return thumbnail_metrics.compute_difference(get_thumbnail(first), get_thumbnail(second))

    def _compute_abruptness(self, index: int, neighbors: list[int]) -> float:
        """Return a ratio above 1 if the change at `index` is an outlier among `neighbors`."""
        baseline = _compute_baseline([self._get_frame_difference(i) for i in neighbors])
        difference_ratio = self._get_frame_difference(index) / (baseline + 1)
        if difference_ratio < 1:
            return 0.0
        # During fast motion, a cut is an outlier in the color change only.
        baseline = _compute_baseline([self.compute_color_change(i - 1, i) for i in neighbors])
        color_ratio = self.compute_color_change(index - 1, index) / (baseline + 0.03)
        return max(difference_ratio, math.sqrt(difference_ratio * color_ratio)) / 1.5

    def _is_lighting_change(self, first: int, last: int, difference: float) -> bool:
        """Return whether two frames have no texture to compare and differ only in brightness."""
        get_statistic = self._history.get_statistic
        brightness_change = abs(get_statistic(first, BRIGHTNESS) - get_statistic(last, BRIGHTNESS))
        is_featureless = max(get_statistic(first, CONTRAST), get_statistic(last, CONTRAST)) < 3
        return is_featureless and difference - brightness_change < MIN_CUT_DIFFERENCE

    def _get_frame_difference(self, index: int) -> float:
        return self._history.get_statistic(index, FRAME_DIFFERENCE)


def _compute_baseline(changes: list[float]) -> float:
    """Return the third largest of `changes`, because two may be due to other cuts or a flash."""
    return sorted([0.0, 0.0, 0.0, *changes])[-3]
