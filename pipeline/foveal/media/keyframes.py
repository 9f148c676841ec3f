"""Selection of each shot's keyframe from a bounded number of buffered frames."""

from typing import NamedTuple

import av
import numpy as np

from foveal.media.frame_history import SHARPNESS, FrameHistory
from foveal.media.thumbnail_metrics import compute_difference

_MAX_FINALIZED_CANDIDATES = 8  # This limit is per shot, whatever its length.


class KeyframeCandidate(NamedTuple):
    """A frame that may become a keyframe. `pixels` refers to the decoder's buffer, not a copy."""

    frame_index: int
    pixels: av.VideoFrame
    thumbnail: np.ndarray
    sharpness: float
    is_black: bool


class KeyframeSelector:
    """A buffer of keyframe candidates among the frames of `history`, in frame order."""

    def __init__(self, history: FrameHistory) -> None:
        self._history = history
        self.candidates: list[KeyframeCandidate] = []

    def add_candidate(self, index: int, pixels: av.VideoFrame) -> None:
        """Buffer `pixels`, the frame that the history holds at `index`."""
        thumbnail = self._history.get_thumbnail(index).copy()
        sharpness = self._history.get_statistic(index, SHARPNESS)
        is_black = self._history.is_black(index)
        self.candidates.append(KeyframeCandidate(index, pixels, thumbnail, sharpness, is_black))

    def prune_candidates(self, stop: int) -> None:
        """Keep only a few evenly spaced candidates before frame `stop`, all of one shot."""
        candidates, max_count = self.candidates, _MAX_FINALIZED_CANDIDATES

        def compute_priority(i: int) -> tuple[bool, int]:
            # Black frames are removed first, and then the one that leaves the smallest gap.
            gap = candidates[i + 1].frame_index - candidates[i - 1].frame_index
            return not candidates[i].is_black, gap

        while len(candidates) > max_count and candidates[max_count].frame_index < stop:
            del candidates[min(range(1, max_count), key=compute_priority)]

    def has_nonblack_candidate(self, stop: int) -> bool:
        """Return whether any candidate before frame `stop` is not black."""
        return any(frame.frame_index < stop and not frame.is_black for frame in self.candidates)

    def pop_keyframe(self, stop: int, stable_range: range) -> KeyframeCandidate:
        """Remove the candidates before frame `stop`, and return the most representative one.

        `stable_range` holds the shot's frames that are not part of a transition. The keyframe is
        black, or outside that range, only if there is no alternative.
        """
        frames = [frame for frame in self.candidates if frame.frame_index < stop]
        del self.candidates[: len(frames)]
        frames = [frame for frame in frames if not frame.is_black] or frames
        center = (stable_range.start + stable_range.stop) / 2
        nearest = min(frames, key=lambda frame: abs(frame.frame_index - center))
        frames = [frame for frame in frames if frame.frame_index in stable_range] or [nearest]
        thumbnails = [frame.thumbnail for frame in frames]
        differences = [[compute_difference(i, j) for j in thumbnails] for i in thumbnails]
        center_distances = np.array([abs(frame.frame_index - center) for frame in frames])
        costs = np.mean(differences, axis=1) + 1 + center_distances / max(len(stable_range), 1)
        # Blurred, dimmed and blended frames differ little from the others, so they need a penalty.
        sharpness = np.array([frame.sharpness for frame in frames])
        blur_penalties = np.maximum((np.median(sharpness) + 1) / (sharpness + 1), 1)
        return frames[int(np.argmin(costs * blur_penalties))]
