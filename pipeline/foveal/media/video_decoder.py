"""Sequential decoding of a video to frames with times. A missing or corrupt frame is an error."""

import math
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple, Self

import av
from av.format import Flags

from foveal.errors import DecodeError
from foveal.media.containers import open_container, select_video_stream
from foveal.media.decoder_errors import raise_if_allocation_error, raise_if_out_of_memory
from foveal.media.packet_validator import PacketValidator, make_corruption_error, validate_file_size

# In a broadcast stream, a longer gap between timestamps is a clock reset. FFmpeg uses this limit.
_MAX_TIMESTAMP_GAP_SECONDS = 10


class TimedFrame(NamedTuple):
    """A decoded frame that is displayed from `start` for about `duration`, both in seconds."""

    pixels: av.VideoFrame
    start: float
    duration: float

    @property
    def end(self) -> float:
        return self.start + self.duration


class VideoDecoder:
    """A context manager for one single-threaded pass over a video.

    Times are seconds from the start of the file.

    Parameters
    ----------
    file : binary file
        A seekable video file.
    heartbeat : callable
        A function without arguments that is called for every packet of any stream.

    Attributes
    ----------
    frame_rate : float
        The nominal frames per second.
    pixel_aspect_ratio : float
        The width of a stored pixel divided by its height.
    """

    def __init__(self, file: BinaryIO, heartbeat: Callable[[], None] = lambda: None) -> None:
        file_size = validate_file_size(file)
        self._heartbeat = heartbeat
        self._container = open_container(file)
        try:
            self._stream = select_video_stream(self._container)
            self._validator = PacketValidator(self._container, self._stream, file_size)
        except DecodeError:
            self._container.close()
            raise
        self._codec = self._stream.codec_context
        if self._codec.name == "h264":
            # B-frames are predicted from deblocked frames, so deblocking them changes little.
            self._codec.options["skip_loop_filter"] = "bidir"
        self._time_base = float(self._stream.time_base or 0)
        self._start_seconds = (self._container.start_time or 0) / av.time_base
        flags = Flags(self._container.format.flags)
        self._is_broadcast = Flags.ts_discont in flags
        # AVI files and elementary streams store no presentation timestamps (PTS).
        self._has_pts = Flags.no_timestamps not in flags and self._container.format.name != "avi"
        self.frame_rate = float(self._stream.guessed_rate or 25)
        self.pixel_aspect_ratio = float(self._stream.sample_aspect_ratio or 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        with self._container:
            # A failed allocation in FFmpeg can appear as invalid data or as a missing frame.
            if isinstance(error, DecodeError):
                raise_if_out_of_memory(error, self._codec.width * self._codec.height)

    def decode_frames(self, seek_seconds: float = 0.0) -> Iterator[TimedFrame]:
        """Yield the frames in presentation order. Raise DecodeError if any is missing or corrupt.

        If `seek_seconds` is positive and the format has presentation timestamps, decoding starts
        at an intra-coded frame near that time, which may be later than `seek_seconds`.
        """
        seek_seconds = seek_seconds if self._has_pts else 0.0
        origin = self._start_seconds if self._has_pts else None
        start, duration = -1.0, 0.0
        for pixels in self._decode_packets(seek_seconds):
            timestamp = pixels.pts if self._has_pts else pixels.dts
            # A frame without an increasing timestamp starts where the previous frame ends.
            previous_end = max(start + duration, 0.0)
            if timestamp is None:
                start = previous_end
            else:
                if origin is None:
                    origin = timestamp * self._time_base - previous_end
                declared_start = max(timestamp * self._time_base - origin, 0.0)
                start = declared_start if declared_start > start else previous_end
            duration = pixels.duration * self._time_base or 1 / self.frame_rate
            if pixels.is_corrupt:
                raise make_corruption_error(start)
            yield TimedFrame(pixels, start, duration)
        if start < 0 and not seek_seconds:
            raise DecodeError("the video is truncated or corrupt: no frame can be decoded")

    def _decode_packets(self, seek_seconds: float) -> Iterator[av.VideoFrame]:
        # After a seek, or at the start of a broadcast recording, packets may refer to frames that
        # were not read. Invalid packets are therefore skipped until the first frame is decoded.
        is_synchronizing = self._is_broadcast or seek_seconds > 0
        has_intra_frame = not is_synchronizing
        # A broadcast stream's clock may reset, so packets are skipped instead of seeking.
        min_seconds = -math.inf
        if self._is_broadcast and seek_seconds:
            min_seconds = seek_seconds + self._start_seconds
        try:
            for packet in self._demux_packets(seek_seconds):
                if not has_intra_frame:
                    if not packet.is_keyframe or (packet.pts or 0) * self._time_base < min_seconds:
                        continue
                    has_intra_frame = True
                try:
                    frames = self._codec.decode(packet)
                except av.InvalidDataError as error:
                    if not is_synchronizing:
                        raise
                    raise_if_out_of_memory(error, self._codec.width * self._codec.height)
                    continue
                is_synchronizing = is_synchronizing and not frames
                yield from frames
            yield from self._codec.decode(None)
        except av.FFmpegError as error:
            raise_if_allocation_error(error)
            raise make_corruption_error(self._validator.elapsed_seconds) from None

    def _demux_packets(self, seek_seconds: float) -> Iterator[av.Packet]:
        """Yield the validated packets of the video stream, with clock resets removed."""
        if seek_seconds and not self._is_broadcast:
            timestamp = int((seek_seconds + self._start_seconds) / self._time_base)
            self._container.seek(timestamp, stream=self._stream)
        video_stream_index = self._stream.index
        previous_dts, timestamp_offset = None, 0
        for packet in self._container.demux():
            self._heartbeat()
            if not packet.size:
                continue
            is_video = packet.stream_index == video_stream_index
            if is_video and self._is_broadcast and packet.dts is not None:
                gap = 0 if previous_dts is None else packet.dts - previous_dts
                if not 0 <= gap * self._time_base <= _MAX_TIMESTAMP_GAP_SECONDS:
                    timestamp_offset += round(1 / self.frame_rate / self._time_base) - gap
                previous_dts = packet.dts
                packet.dts += timestamp_offset
                if packet.pts is not None:
                    packet.pts += timestamp_offset
            self._validator.validate_packet(packet)
            if is_video:
                yield packet
        if not seek_seconds:
            self._validator.validate_end_of_file()
