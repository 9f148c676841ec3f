"""Thumbnails of source files. Decoders run in a subprocess, so a crash affects only one file."""

import io
import threading
from functools import lru_cache

import numpy as np
import simplejpeg

from foveal import media
from foveal.errors import DecodeError
from foveal.execution.isolation import DecodeWatchdog, run_isolated
from foveal.io.location import Location
from foveal.io.prefetch import open_stream
from foveal.media.images import read_image

MAX_CONCURRENT_DECODERS = 4
_DECODER_TIMEOUT_SECONDS = 30
_MAX_CACHED_THUMBNAILS = 4096
_decoder_semaphore = threading.Semaphore(MAX_CONCURRENT_DECODERS)


@lru_cache(maxsize=_MAX_CACHED_THUMBNAILS)
def load_thumbnail(
    file: Location, fingerprint: tuple[int, int], side: int, max_pixels: int, seconds: float | None
) -> bytes:
    """Return the result of `decode_isolated` as a JPEG. Results are cached, and errors are not.

    `fingerprint` is the file's size and stamp. It is used only as part of the cache key, so that
    a changed file gets a new thumbnail.
    """
    with _decoder_semaphore:
        return encode_jpeg(decode_isolated(file, side, max_pixels, seconds))


def decode_isolated(
    source: Location | bytes, side: int, max_pixels: int, seconds: float | None = None
) -> np.ndarray:
    """Decode an image or a video frame in a subprocess.

    Parameters
    ----------
    source
        The location or the content of the file.
    side
        The result is downscaled so that neither side exceeds this.
    max_pixels
        The largest accepted product of an image's width and height.
    seconds
        The time of the frame in a video, or None for an image.

    Returns
    -------
    (H, W, 3) uint8 array

    Raises
    ------
    DecodeError
        If the content is invalid, or the decoder crashes, times out or runs out of memory.
    StorageError
        If the file cannot be read.
    """
    try:
        return run_isolated(_decode_file, source, side, max_pixels, seconds)
    except MemoryError as error:
        raise DecodeError("there is not enough memory to decode the file") from error


def encode_jpeg(rgb: np.ndarray) -> bytes:
    """Encode the (H, W, 3) uint8 array `rgb` at thumbnail quality."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), quality=82, colorsubsampling="420")


def _decode_file(
    watchdog: DecodeWatchdog,
    source: Location | bytes,
    side: int,
    max_pixels: int,
    seconds: float | None,
) -> np.ndarray:
    if watchdog.faults:
        raise DecodeError(watchdog.faults[0].reason)
    watchdog.set_current_file(0)
    with (
        watchdog.set_timeout(_DECODER_TIMEOUT_SECONDS),
        watchdog.limit_memory(),
        io.BytesIO(source) if isinstance(source, bytes) else open_stream(source) as file,
    ):
        if seconds is None:
            return read_image(file, side, max_pixels).rgb
        return media.video.read_frame_at(file, seconds, side)
