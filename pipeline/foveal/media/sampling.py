"""Sampling of a few frames across a video, to fit a vocabulary without decoding all of it."""

from collections.abc import Iterator
from typing import BinaryIO

import av
import numpy as np

from foveal.media.containers import open_container, select_video_stream
from foveal.media.decoder_errors import raise_if_out_of_memory, translate_allocation_errors
from foveal.media.frame_converter import FrameConverter

_MIN_SAMPLE_INTERVAL_SECONDS = 5  # Closer frames usually belong to the same shot.


def sample_frames(
    file: BinaryIO, max_frame_count: int, max_side_length: int | None
) -> Iterator[np.ndarray]:
    """Decode evenly spaced intra-coded frames of a video. Corrupt data ends the iteration early.

    Parameters
    ----------
    file : binary file
        A seekable video file.
    max_frame_count : int
        The maximum number of frames. A short video yields fewer.
    max_side_length : int or None
        Frames are downscaled so that neither side exceeds this. None keeps the full size.

    Yields
    ------
    ndarray of uint8, shape (H, W, 3)
        A frame, converted in the same way as a shot's keyframe.
    """
    with translate_allocation_errors(), open_container(file) as container:
        stream = select_video_stream(container)
        codec = stream.codec_context
        converter = FrameConverter(float(stream.sample_aspect_ratio or 1), max_side_length)
        duration, frame_count = container.duration or 0, max_frame_count
        if duration:
            interval_count = duration // (_MIN_SAMPLE_INTERVAL_SECONDS * av.time_base)
            frame_count = min(max_frame_count, interval_count + 1)
        decoded_packets = set()
        try:
            for i in range(frame_count):
                if duration and i:
                    container.seek((container.start_time or 0) + duration * i // frame_count)
                packets = (packet for packet in container.demux(stream) if packet.size)
                packet = next((packet for packet in packets if packet.is_keyframe), None)
                if packet is None or (packet.pos, packet.pts) in decoded_packets:
                    continue
                decoded_packets.add((packet.pos, packet.pts))  # Either may be None.
                for frame in [*codec.decode(packet), *codec.decode(None)][:1]:
                    yield converter.convert_frame(frame)
                codec.flush_buffers()
        except av.FFmpegError as error:
            raise_if_out_of_memory(error, codec.width * codec.height)
