"""Opening of source files. Remote files are downloaded while earlier ones are being decoded."""

import io
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import BinaryIO, cast

from foveal.errors import StorageError
from foveal.io.filesystems.base import MAX_CONCURRENT_REQUESTS
from foveal.io.location import Location

FileOpener = Callable[[], AbstractContextManager[BinaryIO]]
#: Returns a context manager that is entered for the duration of each wait for storage.
IoWaitContext = Callable[[], AbstractContextManager[object]]

_MAX_IN_MEMORY_FILE_BYTES = 32 << 20
_MAX_PREFETCH_BYTES = 128 << 20
_STREAM_BUFFER_BYTES = 1 << 18


def prefetch_files(
    files: Sequence[tuple[Location, int]], io_wait: IoWaitContext = nullcontext
) -> Iterator[FileOpener]:
    """Yield a function that opens each of `files`, which are (location, size) pairs, in order.

    A failure to open or read a file raises StorageError from that function or its file.
    """
    queue: deque[tuple[FileOpener, int]] = deque()
    queued_bytes = 0
    for location, size in files:
        if size > _MAX_IN_MEMORY_FILE_BYTES:
            queue.append((partial(open_stream, location, io_wait), 0))
        else:
            await_content = location.file_system.start_read(location.path)
            queue.append((partial(_open_in_memory, location, await_content, io_wait), size))
            queued_bytes += size
        while len(queue) > 2 * MAX_CONCURRENT_REQUESTS or queued_bytes > _MAX_PREFETCH_BYTES:
            open_file, size = queue.popleft()
            queued_bytes -= size
            yield open_file
    while queue:
        yield queue.popleft()[0]


@contextmanager
def open_stream(location: Location, io_wait: IoWaitContext = nullcontext) -> Iterator[BinaryIO]:
    """Open a file of any size with bounded memory."""
    with io_wait():
        file = location.open_reader()
    reader = ErrorTrackingReader(file, location, io_wait)
    try:
        with file:
            yield cast(BinaryIO, io.BufferedReader(reader, _STREAM_BUFFER_BYTES))
    finally:
        # A decoder reports a failed read as a corrupt file, or treats it as the end of the file.
        if reader.error:
            raise reader.error


def _open_in_memory(
    location: Location, await_content: Callable[[], bytes], io_wait: IoWaitContext
) -> BinaryIO:
    with io_wait(), location.translate_errors("read"):
        return io.BytesIO(await_content())


class ErrorTrackingReader(io.RawIOBase):
    """A file wrapper that keeps the last StorageError, which a calling library may suppress."""

    def __init__(
        self, file: BinaryIO, location: Location, io_wait: IoWaitContext = nullcontext
    ) -> None:
        self._file, self._location, self._io_wait = file, location, io_wait
        self.error: StorageError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        try:
            with self._io_wait(), self._location.translate_errors("read"):
                return self._file.read(size)
        except StorageError as error:
            self.error = error
            raise
