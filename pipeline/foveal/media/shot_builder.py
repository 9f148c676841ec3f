"""Assembly of a stream of frames into `Shot` records."""

from foveal.media.frame_converter import FrameConverter
from foveal.media.frame_history import MAX_HISTORY_FRAMES, FrameHistory
from foveal.media.keyframes import KeyframeSelector
from foveal.media.shots import Shot
from foveal.media.transition_classifier import MIN_CUT_DIFFERENCE
from foveal.media.video_decoder import TimedFrame

_CANDIDATES_PER_SECOND = 4


class ShotBuilder:
    """The state of the frames that have been decoded but not yet assigned to a finished shot.

    Parameters
    ----------
    frame_rate : float
        The video's frames per second.
    converter : FrameConverter
        The converter from a keyframe to its RGB image.

    Attributes
    ----------
    history : FrameHistory
        The thumbnails and statistics of the recent frames.
    selector : KeyframeSelector
        The keyframe candidates.
    first_frame : int
        The index of the first frame of the current shot.
    latest_frame : TimedFrame
        The frame that was appended last.
    """

    latest_frame: TimedFrame

    def __init__(self, frame_rate: float, converter: FrameConverter) -> None:
        self.history = FrameHistory()
        self.selector = KeyframeSelector(self.history)
        self.first_frame = 0
        self._converter = converter
        self._shot_start_time = 0.0
        self._frame_start_times = [0.0] * MAX_HISTORY_FRAMES
        self._candidate_interval = max(1, round(min(frame_rate, 60) / _CANDIDATES_PER_SECOND))
        self._next_candidate_index = 0
        self._last_two_differences = 0.0, 0.0

    def append_frame(self, frame: TimedFrame) -> None:
        """Append `frame` to the history, and to the keyframe candidates if one is due."""
        index = self.history.frame_count
        self.latest_frame, self._frame_start_times[index % MAX_HISTORY_FRAMES] = frame, frame.start
        earlier_difference, difference = self._last_two_differences
        next_difference = self.history.append_frame(frame.pixels)
        self._last_two_differences = difference, next_difference
        if index == self.first_frame:
            self._shot_start_time = frame.start
        # Every shot needs a candidate, however short it is, so one follows each possible cut.
        is_after_peak = difference >= MIN_CUT_DIFFERENCE and difference > 1.3 * min(
            earlier_difference, next_difference
        )
        if is_after_peak or index == self.first_frame or index >= self._next_candidate_index:
            self.add_latest_candidate()

    def add_latest_candidate(self) -> None:
        """Make `latest_frame` a keyframe candidate."""
        index = self.history.frame_count - 1
        self._next_candidate_index = index + self._candidate_interval
        self.selector.add_candidate(index, self.latest_frame.pixels)

    def discard_frames(self) -> None:
        """Exclude the frames appended so far from all later shots."""
        self.first_frame = self.history.frame_count
        self.selector.candidates.clear()

    def finish_shot(self, stop: int, stable_range: range) -> Shot:
        """End the current shot before frame `stop`, preferring a keyframe in `stable_range`."""
        keyframe = self.selector.pop_keyframe(stop, stable_range)
        end_time = self.latest_frame.end
        if stop < self.history.frame_count:
            end_time = self._frame_start_times[stop % MAX_HISTORY_FRAMES]
        width, height = self._converter.compute_display_size(keyframe.pixels)
        shot = Shot(
            first_frame=self.first_frame,
            last_frame=stop - 1,
            start=round(self._shot_start_time, 6),
            end=round(end_time, 6),
            keyframe=keyframe.frame_index,
            name=None,
            width=width,
            height=height,
            rgb=self._converter.convert_frame(keyframe.pixels),
        )
        self.first_frame, self._shot_start_time = stop, end_time
        return shot
