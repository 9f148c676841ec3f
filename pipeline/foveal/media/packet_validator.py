"""Detection of truncated and corrupt videos from their packets.

FFmpeg skips data that it cannot parse and stops without an error where the data ends, so decoding
alone does not show that a video is complete.
"""

import io
import re
from typing import BinaryIO

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from foveal.errors import DecodeError

# A declared duration is rounded and includes the encoder's padding.
_DURATION_TOLERANCE_SECONDS = 0.25
_MAX_MATROSKA_GAP_BYTES = 512  # Matroska puts less than this between two blocks.
# For this many frames after a sign of data loss, a gap in the timestamps confirms the loss.
_MAX_SUSPECT_FRAMES = 4
_MPEGTS_PACKET_SIZES = 188, 192, 204
_ZERO_RUN = bytes(64)
_INNER_ZERO_RUN_PATTERN = re.compile(rb"(?<!\x00)\x00{64,}+[^\x00\x01]")
_EBML_ID, _SEGMENT_ID = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def make_corruption_error(seconds: float) -> DecodeError:
    """Return the error for a video that cannot be decoded at the time `seconds`."""
    return DecodeError(f"the video is corrupt or truncated at {max(seconds, 0):.1f} s")


def validate_file_size(file: BinaryIO) -> int:
    """Return the size of `file` in bytes. Raise DecodeError if a Matroska header declares more."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(128)
    offset = header.find(_SEGMENT_ID) + len(_SEGMENT_ID)
    if header.startswith(_EBML_ID) and len(_SEGMENT_ID) < offset < len(header):
        # The segment size is a variable-length integer. Its first set bit encodes its length in
        # bytes, and a value of all ones means that the size is unknown.
        field_length = 9 - header[offset].bit_length()
        all_ones = (1 << 7 * field_length) - 1
        segment_size = int.from_bytes(header[offset : offset + field_length]) & all_ones
        declared_size = offset + field_length + segment_size
        if segment_size != all_ones and file_size < declared_size:
            sizes = f"{file_size:,} of {declared_size:,} bytes"
            raise DecodeError(f"the video is truncated: it has {sizes}")
    return file_size


class PacketValidator:
    """A check of a video's packets against its container's index, size and duration.

    The constructor and the methods raise DecodeError if the video is truncated or corrupt.

    Parameters
    ----------
    container : av.container.InputContainer
        The open container.
    stream : av.video.stream.VideoStream
        The stream that is decoded.
    file_size : int
        The size of the file in bytes.
    """

    def __init__(self, container: InputContainer, stream: VideoStream, file_size: int) -> None:
        for entries in (any_stream.index_entries for any_stream in container.streams):
            last_entry = entries[len(entries) - 1] if len(entries) else None
            if last_entry is not None and last_entry.pos + last_entry.size > file_size:
                raise DecodeError("the video is truncated: its index points past its end")
        self._container, self._stream, self._file_size = container, stream, file_size
        self._demuxer = container.format.name.split(",")[0]
        self._time_base = float(stream.time_base or 0)
        self._start_seconds = (container.start_time or 0) / av.time_base
        self._has_nal_units = stream.codec_context.name in {"h264", "hevc"}
        self._is_length_prefixed = (stream.codec_context.extradata or b"").startswith(b"\x01")
        self._last_packet_by_stream: dict[int, av.Packet] = {}
        self._frame_count = self._suspect_frame_count = 0
        # These are the byte offsets of the current Matroska block.
        self._block_start = self._block_end = 0
        # These are in units of the stream's time base.
        self._last_dts: int | None = None
        self._end_timestamp = self._last_dts_gap = self._max_dts_gap = 0

    @property
    def elapsed_seconds(self) -> float:
        """The time from the start of the file to the end of the video packets validated so far."""
        return self._end_timestamp * self._time_base - self._start_seconds

    def validate_packet(self, packet: av.Packet) -> None:
        """Validate and record the next `packet` in the file, which may belong to any stream."""
        self._last_packet_by_stream[packet.stream_index] = packet
        if self._demuxer == "matroska" and packet.pos is not None:
            self._track_matroska_offset(packet, packet.pos)
        if packet.stream_index != self._stream.index:
            return
        if self._has_nal_units and _has_inner_zero_run(bytes(packet), self._is_length_prefixed):
            raise make_corruption_error(self.elapsed_seconds)
        if packet.is_corrupt:
            if self._demuxer != "mpegts":
                raise make_corruption_error(self.elapsed_seconds)
            # MPEG-TS also flags the point at which two valid streams were concatenated.
            self._suspect_frame_count = _MAX_SUSPECT_FRAMES
        dts, duration = packet.dts, packet.duration or 0
        if dts is not None and self._last_dts is not None:
            gap = dts - self._last_dts
            if self._suspect_frame_count and gap > 1.75 * max(self._last_dts_gap, duration) > 0:
                raise make_corruption_error(self.elapsed_seconds)
            self._last_dts_gap, self._max_dts_gap = gap, max(self._max_dts_gap, gap)
        self._frame_count, self._last_dts = self._frame_count + 1, dts
        self._suspect_frame_count = max(self._suspect_frame_count - 1, 0)
        self._end_timestamp = max(self._end_timestamp, (packet.pts or dts or 0) + duration)

    def validate_end_of_file(self) -> None:
        """Validate, after the last packet, that everything the container declares was read."""
        if self._demuxer in {"mov", "avi"} and self._frame_count < self._count_indexed_frames():
            raise DecodeError("the video is corrupt: frames listed in its index are missing")
        if self._demuxer == "matroska" and self._suspect_frame_count == _MAX_SUSPECT_FRAMES:
            raise make_corruption_error(self.elapsed_seconds)
        if self._demuxer == "mpegts" and not self._has_complete_last_packet():
            raise DecodeError("the video is truncated: it ends in the middle of a packet")
        end_times = map(_compute_end_seconds, self._last_packet_by_stream.values())
        end = max([self._end_timestamp * self._time_base, *end_times])
        duration = self._get_declared_seconds()
        if end + self._max_dts_gap * self._time_base + _DURATION_TOLERANCE_SECONDS < duration:
            raise DecodeError(f"the video is truncated: it ends at {end:.1f} s of {duration:.1f} s")

    def _track_matroska_offset(self, packet: av.Packet, offset: int) -> None:
        """Mark the following frames as suspect if the demuxer skipped bytes before `offset`."""
        if offset != self._block_start:  # The packets of a laced block have the same offset.
            if self._block_end and offset > self._block_end + _MAX_MATROSKA_GAP_BYTES:
                self._suspect_frame_count = _MAX_SUSPECT_FRAMES
            self._block_start = self._block_end = offset
        self._block_end += packet.size
        if packet.has_sidedata("matroska_block_additional"):
            # The packet size excludes this alpha data, so the end of the block is unknown.
            self._block_end = self._file_size

    def _count_indexed_frames(self) -> int:
        # If an edit list ends early, the frames that it discards need not be read.
        return sum(entry.size > 0 and not entry.is_discard for entry in self._stream.index_entries)

    def _has_complete_last_packet(self) -> bool:
        offsets = [0, *(packet.pos or 0 for packet in self._last_packet_by_stream.values())]
        tail_sizes = [self._file_size - offset for offset in offsets]
        return any(tail % size == 0 for tail in tail_sizes for size in _MPEGTS_PACKET_SIZES)

    def _get_declared_seconds(self) -> float:
        """Return the duration in the container's header, or 0 if FFmpeg only estimates it."""
        if self._demuxer == "avi":
            # FFmpeg scales the duration of a truncated AVI file to its size.
            return self._stream.frames * self._time_base if self._stream.frames < 2**30 else 0.0
        if self._demuxer in {"matroska", "flv", "asf", "mxf", "rm"}:
            return (self._container.duration or 0) / av.time_base
        return 0.0


def _compute_end_seconds(packet: av.Packet) -> float:
    return float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base)


def _has_inner_zero_run(data: bytes, is_length_prefixed: bool) -> bool:
    """Return whether a NAL unit in H.264 or HEVC `data` contains a long run of zeros.

    An incomplete download leaves such runs. The decoder may accept one as image data, but the
    standards allow it only after the end of a unit.
    """
    if _ZERO_RUN not in data:
        return False
    if not is_length_prefixed:
        return bool(_INNER_ZERO_RUN_PATTERN.search(data))
    offset = 0
    while offset < len(data):
        unit_end = offset + 4 + int.from_bytes(data[offset : offset + 4])
        if _INNER_ZERO_RUN_PATTERN.search(data, offset + 4, unit_end):
            return True
        offset = unit_end
    return False
