"""The interface that every file system implements, and the records of a listing."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO, NamedTuple

from foveal.errors import (
    AccessDeniedError,
    FovealError,
    InvalidInputError,
    NotFoundError,
    StorageUnavailableError,
)
from foveal.io.storage_options import StorageOptions

MAX_CONCURRENT_REQUESTS = 32
#: The name of every temporary file that Foveal writes starts with this prefix.
TEMPORARY_PREFIX = ".foveal-"
#: The size of an entry that is named but is not a regular file, such as a broken link.
MISSING_SIZE = -1


class FileInfo(NamedTuple):
    """One file of a listing. `size` and `stamp` together are its fingerprint."""

    #: The escaped path relative to the listed directory, with "/" as the separator.
    name: str
    size: int
    #: The modification time in nanoseconds, or a hash of the ETag.
    stamp: int
    #: Seconds since the epoch, or 0 on a file system that cannot hold an index.
    modified_time: float = 0


@dataclass
class ListingGaps:
    """The parts of a directory tree whose contents a listing could not determine.

    Keys are names relative to the listed directory; a directory's name ends in "/".
    """

    #: Entries that exist but could not be read, with the reason.
    unreadable: dict[str, str] = field(default_factory=dict)
    #: Entries that look missing or empty, as they would if a volume were not mounted.
    unconfirmed: dict[str, str] = field(default_factory=dict)
    #: Entries of a file list that are refused, with the reason. They are listed as missing.
    rejected: dict[str, str] = field(default_factory=dict)
    #: The directories that are mount points. A listing starts from those of the previous one.
    mount_points: set[str] = field(default_factory=set)


class FileSystem(ABC):
    """Literal access to files by path. No method expands a glob, and none caches a listing."""

    #: Whether exclusive creation and modification times are reliable enough to store an index.
    supports_commits = False
    #: The exceptions that a file from `open_writer` raises when storage fails.
    write_errors: tuple[type[Exception], ...] = (OSError,)

    def __init__(self, server_url: str, options: StorageOptions) -> None:
        self.server_url, self.options = server_url, options

    @abstractmethod
    def stat(self, path: str) -> FileInfo:
        """Return the fingerprint that `walk` yields for the file, with an empty name."""

    @abstractmethod
    def is_directory(self, path: str) -> bool:
        """Return whether `path` is a directory, or a prefix of at least one object."""

    @abstractmethod
    def list_names(self, path: str) -> list[str]:
        """Return the unescaped names of the entries directly inside a directory."""

    @abstractmethod
    def walk(
        self, path: str, should_enter: Callable[[str], bool], gaps: ListingGaps | None
    ) -> Iterator[list[FileInfo]]:
        """Yield batches of the files below a directory; see `Location.walk`."""

    @abstractmethod
    def read_bytes(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        """Read a file, or the byte range that a Python slice `start:end` selects."""

    @abstractmethod
    def open_reader(self, path: str, size: int | None, read_ahead: bool) -> BinaryIO:
        """Open a seekable file. A known `size` saves a request."""

    @abstractmethod
    def open_writer(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Open a file that replaces `path` atomically, unless the `with` block raises."""

    @abstractmethod
    def move(self, path: str, new_path: str) -> None:
        """Rename a file."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete a file."""

    @abstractmethod
    def is_confirmed_missing(self, path: str) -> bool:
        """Return whether a file that was not found is deleted, rather than inaccessible."""

    def start_read(self, path: str) -> Callable[[], bytes]:
        """Start to read a whole file in the background. Return a function that awaits it."""
        return partial(self.read_bytes, path)

    def create_exclusive(self, path: str, data: bytes) -> None:
        """Write a file only if it does not exist. Requires `supports_commits`."""
        raise NotImplementedError

    def classify_error(self, error: Exception) -> tuple[type[FovealError], str]:
        """Return the Foveal error class and the reason for an error of the client library."""
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return NotFoundError, reason if "bucket" in reason else "it does not exist"
        if isinstance(error, IsADirectoryError):
            return InvalidInputError, "it is a directory"
        if isinstance(error, PermissionError):
            return AccessDeniedError, reason
        return StorageUnavailableError, reason


def hash_text(text: str) -> int:
    """Return a 63-bit hash of `text` that is the same in every process and release."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1
