"""Opening of a single image or video that the user names."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from foveal.errors import DecodeError, UnknownFormatError
from foveal.io.location import Location, PathLike
from foveal.io.names import VIDEO_PATTERN
from foveal.io.prefetch import open_stream


@contextmanager
def open_media_file(
    media_file: PathLike | bytes | Location, video_hint: str = ""
) -> Iterator[BinaryIO]:
    """Open a file, and add its location to any DecodeError that the `with` block raises.

    Parameters
    ----------
    media_file
        The location of the file, or its content.
    video_hint
        Text to append to the error if the decoder does not recognize the format and the file has
        the extension of a video.
    """
    if isinstance(media_file, bytes):
        yield io.BytesIO(media_file)
        return
    location = Location.from_string(media_file)
    try:
        with open_stream(location) as stream:
            yield stream
    except DecodeError as error:
        is_video = isinstance(error, UnknownFormatError) and re.search(VIDEO_PATTERN, location.name)
        hint = video_hint if is_video else ""
        raise type(error)(f"cannot read {location}: {error}{hint}") from error
