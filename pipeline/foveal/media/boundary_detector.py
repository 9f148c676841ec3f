"""Streaming detection of shot boundaries: cuts, fades and other gradual transitions.

A window is a range of consecutive frames that is tested for a dissolve or a wipe. A blank frame is
uniformly black or white, as in the middle of a fade.
"""

import math
from collections import deque
from typing import NamedTuple

from foveal.media.frame_history import BRIGHTNESS, CONTRAST, FrameHistory
from foveal.media.transition_classifier import MAX_FLASH_FRAMES, TransitionClassifier

# These frame counts are for about 30 frames per second. They are doubled above 40.
_WINDOW_LENGTHS = 2, 4, 8, 12, 16, 24, 32, 48, 64
_MAX_CONTEXT_FRAMES = 16  # This many frames are examined on each side of a window.
# Closer gradual transitions are merged, as is needed for a logo that moves in and out again.
_MIN_GRADUAL_SEPARATION_FRAMES = 20

_FADE_SCORE = 100.0  # A fade scores higher than any window, and lower than a cut.


class Transition(NamedTuple):
    """A change from one shot to the next, in frame indices.

    Attributes
    ----------
    start, stop : int
        The frames in `range(start, stop)` show neither shot clearly. For a cut, the two are equal.
    boundary : int
        The first frame of the new shot.
    score : float
        Of two overlapping transitions, the one with the higher score is kept. A cut scores inf.
    """

    start: int
    boundary: int
    stop: int
    score: float = math.inf


class BoundaryDetector:
    """A detector that runs a bounded number of frames behind a growing `FrameHistory`.

    Parameters
    ----------
    history : FrameHistory
        The frames decoded so far. The caller appends to it.
    frame_rate : float
        The video's frames per second.

    Attributes
    ----------
    finalized_frame_count : int
        No later call of `detect_transitions` returns a boundary before this frame index.
    """

    def __init__(self, history: FrameHistory, frame_rate: float) -> None:
        self.finalized_frame_count = 0
        self._history = history
        self._classifier = TransitionClassifier(history)
        self._rate_factor = 2 if frame_rate > 40 else 1
        self._window_lengths = [length * self._rate_factor for length in _WINDOW_LENGTHS]
        self._context_length = _MAX_CONTEXT_FRAMES * self._rate_factor
        # The search for cuts runs ahead of the search for gradual transitions.
        self._next_cut_index = self._next_index = 1
        self._upcoming_cuts: deque[int] = deque()
        self._shot_start = 0  # No window extends back past the last cut or blank frame.
        self._active_fade: Transition | None = None
        self._candidates: list[Transition] = []

    def detect_transitions(self, is_last_call: bool = False) -> list[Transition]:
        """Process the frames appended since the last call, and return the finalized transitions.

        Pass `is_last_call=True` after the last frame of the video. A fade at the start of the video
        has its boundary at 0, and one at the end has its boundary at the frame count.
        """
        frame_count = self._history.frame_count
        cut_search_stop = frame_count if is_last_call else max(frame_count - MAX_FLASH_FRAMES, 1)
        new_indices = range(self._next_cut_index, cut_search_stop)
        self._upcoming_cuts.extend(filter(self._classifier.is_cut, new_indices))
        self._next_cut_index = cut_search_stop
        search_stop = frame_count if is_last_call else cut_search_stop - self._context_length
        while self._next_index < search_stop:
            self._process_frame(self._next_index)
            self._next_index += 1
        if is_last_call and self._active_fade:
            self._candidates.append(Transition(self._active_fade.start, frame_count, frame_count))
        stop = frame_count + 1 if is_last_call else self._next_index - self._window_lengths[-1]
        self.finalized_frame_count = stop
        finalized = [candidate for candidate in self._candidates if candidate.boundary < stop]
        self._candidates = [other for other in self._candidates if other not in finalized]
        return sorted(finalized, key=lambda transition: transition.boundary)

    def _process_frame(self, index: int) -> None:
        is_cut = bool(self._upcoming_cuts) and self._upcoming_cuts[0] == index
        if is_cut:
            self._shot_start = self._upcoming_cuts.popleft()
        if self._update_fade(index):
            return
        if is_cut:
            self._add_candidate(Transition(index, index, index))
        elif index % 2 == 0:  # Windows end only at even indices.
            self._score_windows(index)

    def _score_windows(self, last: int) -> None:
        """Add a candidate for each window that ends at frame `last` and has a positive score."""
        shot_stop = self._upcoming_cuts[0] if self._upcoming_cuts else self._history.frame_count
        for length in self._window_lengths:
            first = last - length
            if first < self._shot_start:
                break
            # Longer windows are tested at a larger stride.
            if last % max(2 * self._rate_factor, length // 4):
                continue
            margin = min(max(length // 2, MAX_FLASH_FRAMES), self._context_length)
            context = max(first - margin, self._shot_start), min(last + margin, shot_stop - 1)
            score = self._classifier.score_gradual_transition(first, last, *context)
            if score > 0:
                # Of two windows that contain the same transition, the shorter is more precise.
                score -= 0.05 * math.log(length)
                boundary = self._classifier.find_midpoint(first, last)
                self._add_candidate(Transition(first, boundary, last, score))

    def _add_candidate(self, new: Transition) -> None:
        """Replace the candidates that overlap `new` with it, if it has the highest score."""
        overlapping = [other for other in self._candidates if self._is_same_transition(other, new)]
        if all(other.score < new.score for other in overlapping):
            self._candidates = [
                *(other for other in self._candidates if other not in overlapping),
                new,
            ]

    def _is_same_transition(self, first: Transition, second: Transition) -> bool:
        gradual_count = sum(transition.start < transition.stop for transition in (first, second))
        min_separations = 0, MAX_FLASH_FRAMES, _MIN_GRADUAL_SEPARATION_FRAMES * self._rate_factor
        return (
            first.start < second.boundary <= first.stop
            or second.start < first.boundary <= second.stop
            or abs(first.boundary - second.boundary) < min_separations[gradual_count]
        )

    def _update_fade(self, index: int) -> bool:
        """Advance the fade state by frame `index`, and return whether the frame is part of a fade.

        The fade-out, the blank frames and the fade-in form one transition. Its boundary is the
        first frame after the blank frames.
        """
        fade = self._active_fade
        if self._is_blank(index):
            start = fade.start if fade else self._find_fade_start(index)
            self._candidates = [other for other in self._candidates if other.boundary <= start]
            self._active_fade = Transition(start, index + 1, index + 1, _FADE_SCORE)
            self._shot_start = index + 1
            return True
        if not fade:
            return False
        max_stop = min(fade.boundary + self._window_lengths[-1] - 1, self._history.frame_count - 2)
        if index < max_stop and self._is_diverging_from_blank(index, 1, fade.boundary - 1):
            self._shot_start = index + 1
            return True
        self._active_fade = None
        if fade.start == 0:
            self._candidates.append(Transition(0, 0, index))
        elif self._is_shot_change(fade, index):
            self._add_candidate(fade._replace(stop=index))
        return True

    def _is_blank(self, index: int) -> bool:
        history = self._history
        # The limit is higher inside a fade, so that dark footage does not toggle the state.
        if history.is_black(index, max_contrast=5 if self._active_fade else 2.5):
            return True
        is_bright = history.get_statistic(index, BRIGHTNESS) > 215
        if not (is_bright and history.get_statistic(index, CONTRAST) < 5):
            return False
        # A long run of white frames is content, such as a slide or a sky.
        length = self._context_length
        neighbors = range(max(index - length, 0), min(index + length, history.frame_count))
        contrasts = [history.get_statistic(neighbor, CONTRAST) for neighbor in neighbors]
        return sum(contrast < 2.5 for contrast in contrasts) < length and max(contrasts) > 5

    def _find_fade_start(self, blank_index: int) -> int:
        """Return the last frame before `blank_index` that the fade-out has not yet affected."""
        start, min_start = blank_index - 1, max(blank_index - self._window_lengths[-1], 0) + 2
        while start > min_start and self._is_diverging_from_blank(start, -1, blank_index):
            start -= 1
        return start

    def _is_diverging_from_blank(self, index: int, step: int, blank_index: int) -> bool:
        """Return whether the two frames after `index` differ increasingly from a blank frame.

        `step` is 1 to look forward in time and -1 to look backward.
        """
        get_statistic = self._history.get_statistic
        blank_level = get_statistic(blank_index, BRIGHTNESS)
        distances = [
            abs(get_statistic(i, BRIGHTNESS) - blank_level) + get_statistic(i, CONTRAST)
            for i in (index, index + step, index + 2 * step)
        ]
        min_ratio = 1 + 0.02 / self._rate_factor
        return distances[0] <= distances[1] and distances[2] > distances[0] * min_ratio

    def _is_shot_change(self, fade: Transition, stop: int) -> bool:
        """Return whether `fade`, which ends at `stop`, is more than a flash or a dropped frame."""
        is_long = stop - fade.start > 2 * MAX_FLASH_FRAMES
        if is_long and self._history.is_black(fade.boundary - 1, max_contrast=5):
            return True
        has_new_colors = self._classifier.compute_color_change(fade.start, stop) > 0.15
        return has_new_colors and self._classifier.compute_similarity(fade.start, stop) < 0.6
