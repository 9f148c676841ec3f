"""Classification of the decoding libraries' exceptions as a lack of memory or a corrupt file.

The indexer records a DecodeError as permanent and retries a MemoryError, so a failed allocation
must never become a DecodeError. Some libraries report one with a recognizable message. Others
(libwebp, OpenJPEG, dav1d, libde265, FFmpeg's H.264 decoder) raise exactly what they raise for
corrupt data, so a file is reported as corrupt only if enough memory to decode it is available.
"""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from foveal.errors import DecodeError, FovealError

# These are the messages of, in order: Pillow, libavif and pillow-heif; OpenCV (StsNoMem) and
# libjpeg; ENOMEM; C++; libheif; Python's threads; and the dynamic loader.
_ALLOCATION_ERROR_PATTERN = re.compile(
    r"out of memory|insufficient memory|cannot allocate memory|bad_alloc"
    r"|allocating \d+ bytes failed|can't start new thread|failed to map segment",
    re.IGNORECASE,
)
# Upper bounds on a decoder's memory. OpenJPEG needs the most per pixel, about 18 bytes for 8-bit
# RGB. The fixed part covers thread stacks, of which dav1d allocates 1 MiB per CPU.
_MAX_DECODER_BYTES_PER_PIXEL = 32
_MAX_DECODER_OVERHEAD_BYTES = (64 + (os.cpu_count() or 1)) * 2**20


def raise_if_allocation_error(error: Exception) -> None:
    """Raise a built-in MemoryError if the type or message of `error` shows a failed allocation."""
    if isinstance(error, MemoryError) or _ALLOCATION_ERROR_PATTERN.search(str(error)):
        raise MemoryError(str(error) or "a decoder could not allocate memory") from error


def raise_if_out_of_memory(error: Exception, pixel_count: int = 0) -> None:
    """Raise MemoryError if a lack of memory may have caused a decoder's `error`.

    That is the case if `error` reports a failed allocation, or if this process cannot now allocate
    enough memory to decode `pixel_count` pixels. The test allocation is never written to, so it
    counts against the process's limits but uses no physical memory.
    """
    raise_if_allocation_error(error)
    byte_count = _MAX_DECODER_OVERHEAD_BYTES + _MAX_DECODER_BYTES_PER_PIXEL * pixel_count
    try:
        mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise MemoryError(f"decoding failed with less than {byte_count >> 20} MiB free") from error


@contextmanager
def translate_allocation_errors() -> Iterator[None]:
    """Convert a library's report of a failed allocation to MemoryError, and re-raise the rest."""
    try:
        yield
    except FovealError:
        raise
    except Exception as error:
        raise_if_allocation_error(error)
        raise


@contextmanager
def translate_image_errors(format_name: str, pixel_count: int = 0) -> Iterator[None]:
    """Convert any exception of an image library to MemoryError or DecodeError.

    Instances of FovealError, such as a StorageError from the file object, are re-raised unchanged.

    Parameters
    ----------
    format_name : str
        The image format, for the message.
    pixel_count : int
        The width times the height of the image, or 0 if its header has not been read yet.
    """
    try:
        yield
    except FovealError:
        raise
    except Exception as error:  # Decoders raise many exception types for corrupt files.
        detail = " ".join(str(error).split()) or type(error).__name__
        if "truncated" in detail.lower():
            raise DecodeError(f"the {format_name} file is truncated") from error
        raise_if_out_of_memory(error, pixel_count)
        raise DecodeError(
            f"the {format_name} file is corrupt, truncated or an unsupported variant ({detail})"
        ) from error
