"""Opening of a video file in an accepted container format, and selection of its video stream."""

import errno
import io
from types import SimpleNamespace
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from foveal.errors import DecodeError, UnknownFormatError
from foveal.media.decoder_errors import raise_if_out_of_memory

# These are FFmpeg's demuxer names. Playlists and scripts are excluded because they open other
# files. So are the demuxers that present text or a still image as a video.
_ACCEPTED_DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,rm,wtv,nut,ivf,yuv4mpegpipe,"
    "h264,hevc,mpegvideo"
)
_MAX_FRAME_PIXELS = 8192 * 4608  # This admits every 8K format.
# Old files have tags that are not UTF-8. PyAV 18 needs an option to accept them; 19 has none.
_METADATA_OPTIONS: dict = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_IMAGE_BRANDS = {"avif", "avis", "heic", "heix", "mif1", "msf1", "crx "}
_IMAGE_FLAGS = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


def open_container(file: BinaryIO) -> InputContainer:
    """Open the seekable `file`, detecting its container format from its content alone.

    Raise UnknownFormatError if the format is not accepted, and DecodeError if the file is corrupt.
    """
    try:
        return _open_with_demuxers(file, _ACCEPTED_DEMUXERS)
    except av.FFmpegError as error:
        raise_if_out_of_memory(error)
        if isinstance(error, av.ArgumentError) or not _is_known_container(file):
            raise UnknownFormatError("not a video in a supported format") from None
        raise DecodeError("the video is truncated or corrupt: it cannot be opened") from None


def select_video_stream(container: InputContainer) -> VideoStream:
    """Return the main video stream of `container`, configured to decode on one thread.

    Raise UnknownFormatError if there is no video stream, and DecodeError if its codec is not
    supported or its frames exceed the size limit.
    """
    if container.metadata.get("major_brand") in _IMAGE_BRANDS:
        raise UnknownFormatError("an image, not a video")
    streams = container.streams
    video_streams = [stream for stream in streams.video if not stream.disposition & _IMAGE_FLAGS]
    if not video_streams:
        if not (streams.video or streams.audio or streams.subtitles):
            raise DecodeError("the video is truncated or corrupt: it has no streams")
        raise UnknownFormatError("the file has audio or subtitles but no video stream")
    main_stream = streams.best("video")
    stream = next((stream for stream in video_streams if stream is main_stream), video_streams[0])
    codec = stream.codec_context
    if codec is None:
        raise DecodeError("FFmpeg has no decoder for the video's codec")
    if codec.width * codec.height > _MAX_FRAME_PIXELS:
        raise DecodeError(f"the frame size {codec.width}×{codec.height} exceeds the limit of 8K")
    codec.thread_count, codec.options = 1, {"max_pixels": str(_MAX_FRAME_PIXELS)}
    return stream


def _open_with_demuxers(file: BinaryIO, demuxers: str) -> InputContainer:
    file_size = file.seek(0, io.SEEK_END)

    def seek_within_bounds(offset: int, whence: int) -> int:
        # A corrupt header may point to any offset, and each type of file object fails differently.
        target = offset + (0, file.tell(), file_size)[whence]
        return file.seek(target) if 0 <= target < 2**40 + file_size else -errno.EINVAL

    file.seek(0)
    # The wrapper has no `name`, so FFmpeg cannot infer the format from the file extension.
    return av.open(
        SimpleNamespace(read=file.read, seek=seek_within_bounds, tell=file.tell),
        "r",
        options={"max_pixels": str(_MAX_FRAME_PIXELS)},
        container_options={"format_whitelist": demuxers, "protocol_whitelist": "none"},
        **_METADATA_OPTIONS,
    )


def _is_known_container(file: BinaryIO) -> bool:
    """Return whether FFmpeg recognizes the format of a file that it has failed to open.

    FFmpeg raises the same error for an unknown format as for a corrupt file. It raises
    ArgumentError for a known format that is not allowed, so the test is to allow none.
    """
    file.seek(0)
    # FFmpeg detects text as MPEG-TS if a few "G" characters, the sync byte, are suitably spaced.
    if b"\0" not in file.read(4096):
        return False
    try:
        _open_with_demuxers(file, "none").close()
    except av.FFmpegError as error:
        return isinstance(error, av.ArgumentError)
    return True
