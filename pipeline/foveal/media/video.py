"""Extraction of a video's shots and keyframes in one streaming pass, and of single frames."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from foveal.errors import InvalidInputError
from foveal.media.boundary_detector import BoundaryDetector, Transition
from foveal.media.decoder_errors import translate_allocation_errors
from foveal.media.frame_converter import FrameConverter
from foveal.media.shot_builder import ShotBuilder
from foveal.media.shots import TIME_TOLERANCE_SECONDS, ListedShot, Shot, sort_listed_shots
from foveal.media.video_decoder import TimedFrame, VideoDecoder

_DETECTION_BATCH_SIZE = 8  # The boundary detector runs once per this many frames.
_MAX_OVERRUN_FRAMES = 2  # Decoders differ by this many frames on the length of a video.
# A seek may end after its target, so it is repeated from increasingly earlier times.
_SEEK_MARGINS_SECONDS = 0.5, 8, 128, math.inf


def read_shots(
    file: BinaryIO,
    max_side_length: int | None,
    listed_shots: Sequence[ListedShot] | None = None,
    heartbeat: Callable[[], None] = lambda: None,
) -> Iterator[Shot]:
    """Yield the shots of a video in order, each with its keyframe.

    Parameters
    ----------
    file : binary file
        A seekable file. Its content determines the format.
    max_side_length : int or None
        Keyframes are downscaled so that neither side exceeds this. None keeps the full size.
    listed_shots : sequence of ListedShot, optional
        The shots to extract. By default, the shots are detected.
    heartbeat : callable, optional
        A function without arguments that is called for every packet, to signal progress.

    Raises
    ------
    UnknownFormatError
        If the file is not a video in a supported format.
    DecodeError
        If the video is corrupt or truncated. Some shots may have been yielded before.
    InvalidInputError
        If `listed_shots` is invalid or does not fit the video.
    MemoryError
        If there is not enough memory to decode the video.
    """
    with translate_allocation_errors(), VideoDecoder(file, heartbeat) as decoder:
        converter = FrameConverter(decoder.pixel_aspect_ratio, max_side_length)
        builder = ShotBuilder(decoder.frame_rate, converter)
        if listed_shots is None:
            yield from _detect_shots(decoder, builder)
        else:
            yield from _extract_listed_shots(decoder, builder, sort_listed_shots(listed_shots))


@translate_allocation_errors()
def read_frame_at(file: BinaryIO, seconds: float, max_side_length: int | None) -> np.ndarray:
    """Return the frame that a video displays at a given time.

    Parameters
    ----------
    file : binary file
        A seekable video file.
    seconds : float
        The time from the start of the file.
    max_side_length : int or None
        The frame is downscaled so that neither side exceeds this. None keeps the full size.

    Returns
    -------
    ndarray of uint8, shape (H, W, 3)
        The frame, converted in the same way as a shot's keyframe.

    Raises
    ------
    InvalidInputError
        If `seconds` is outside the video. The other errors are those of `read_shots`.
    """
    if not 0 <= seconds < 1e9:
        raise InvalidInputError(f"a time in a video must be from 0 to 1e9 s, got {seconds:g}")
    for margin in _SEEK_MARGINS_SECONDS:
        with VideoDecoder(file) as decoder:
            frame = _find_frame(decoder, seconds, max(seconds - margin, 0.0))
            if frame:
                converter = FrameConverter(decoder.pixel_aspect_ratio, max_side_length)
                return converter.convert_frame(frame.pixels)
    raise AssertionError("decoding from the start yields a frame or raises DecodeError")


def _find_frame(decoder: VideoDecoder, seconds: float, seek_seconds: float) -> TimedFrame | None:
    """Return the frame displayed at `seconds`, or None if the seek ended after that frame."""
    previous = None
    for frame in decoder.decode_frames(seek_seconds):
        if frame.start > seconds + TIME_TOLERANCE_SECONDS:
            # The first frame of a video is also returned for any earlier time.
            return previous if previous or seek_seconds else frame
        previous = frame
    if previous and seconds > previous.end + TIME_TOLERANCE_SECONDS:
        raise InvalidInputError(f"the video ends at {previous.end:.2f} s, before {seconds:g} s")
    return previous


def _detect_shots(decoder: VideoDecoder, builder: ShotBuilder) -> Iterator[Shot]:
    # These are the transition that starts the current shot and the fade that ends the video.
    start_transition = final_fade = Transition(0, 0, 0)
    for transition in _detect_transitions(decoder, builder):
        if transition.boundary == builder.history.frame_count:
            final_fade = transition
            continue
        # A range of only black frames becomes part of the next shot.
        if builder.selector.has_nonblack_candidate(transition.boundary):
            yield builder.finish_shot(
                transition.boundary, range(start_transition.stop, transition.start)
            )
        start_transition = transition
    frame_count = builder.history.frame_count
    yield builder.finish_shot(
        frame_count, range(start_transition.stop, final_fade.start or frame_count)
    )


def _detect_transitions(decoder: VideoDecoder, builder: ShotBuilder) -> Iterator[Transition]:
    """Append every frame to `builder`, and yield each transition as soon as it is finalized."""
    detector = BoundaryDetector(builder.history, decoder.frame_rate)
    for frame in decoder.decode_frames():
        builder.append_frame(frame)
        if builder.history.frame_count % _DETECTION_BATCH_SIZE == 0:
            yield from detector.detect_transitions()
            builder.selector.prune_candidates(detector.finalized_frame_count)
    builder.add_latest_candidate()
    yield from detector.detect_transitions(is_last_call=True)


def _extract_listed_shots(
    decoder: VideoDecoder, builder: ShotBuilder, listed_shots: list[ListedShot]
) -> Iterator[Shot]:
    frames = decoder.decode_frames()
    index, frame = 0, next(frames, None)
    for listed_shot in listed_shots:
        start, stop = listed_shot.interval
        while frame:
            # A shot in seconds is compared with the frame's midpoint, to tolerate rounded times.
            frame_time = index if listed_shot.is_in_frames else frame.start + frame.duration / 2
            if frame_time >= stop:
                break
            builder.append_frame(frame)
            if frame_time < start:
                builder.discard_frames()
            builder.selector.prune_candidates(index)
            index, frame = index + 1, next(frames, None)
        if not frame:
            _validate_shot_end(listed_shot, index, builder.latest_frame)
        if index > builder.first_frame:
            shot = builder.finish_shot(index, range(builder.first_frame, index))
            end_time = round(frame.start, 6) if frame else shot.end
            yield shot._replace(name=listed_shot.name, end=end_time)
        elif frame:
            raise InvalidInputError(f"the shot list has {listed_shot}, too short to hold a frame")


def _validate_shot_end(shot: ListedShot, frame_count: int, last_frame: TimedFrame) -> None:
    """Raise InvalidInputError if `shot` ends more than `_MAX_OVERRUN_FRAMES` after the video."""
    max_seconds = last_frame.end + _MAX_OVERRUN_FRAMES * last_frame.duration
    if shot.interval[1] > (frame_count + _MAX_OVERRUN_FRAMES if shot.is_in_frames else max_seconds):
        raise InvalidInputError(
            f"the shot list has {shot}, but the video ends after {frame_count} frames "
            f"({last_frame.end:.3f} s)"
        )
