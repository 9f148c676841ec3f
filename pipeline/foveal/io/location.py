"""A file, directory, object or prefix on any supported file system."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from foveal.errors import (
    AccessDeniedError,
    FovealError,
    InvalidInputError,
    NotFoundError,
    SafetyCheckError,
    StorageError,
)
from foveal.io.filesystems import CLASS_BY_PROTOCOL, get_file_system
from foveal.io.filesystems.base import FileInfo, FileSystem, ListingGaps
from foveal.io.names import escape_name, unescape_name
from foveal.io.storage_options import StorageOptions
from foveal.redaction import redact_secrets

PathLike = str | os.PathLike[str]

_FILE_SCHEME = re.compile("(?i)^file://")
_URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+]+(?=://)")
_MAX_CREATE_ATTEMPTS = 4


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL. It holds no credentials, so that tasks can include it.

    Names are literal: no method expands a glob. Every failure raises a StorageError.
    """

    #: The path or URL, escaped by `escape_name`.
    url: str
    #: The storage options as JSON text, which keeps a location hashable.
    options_json: str = "{}"
    #: If set, every write or deletion here and below raises AccessDeniedError with this reason.
    read_only_reason: str | None = field(default=None, compare=False)

    @classmethod
    def from_string(
        cls, value: "PathLike | Location", base: "Location | None" = None
    ) -> "Location":
        """Parse a user's path or URL. A relative one starts at `base` or the current directory."""
        if isinstance(value, Location):
            return value
        text = os.path.expanduser(_FILE_SCHEME.sub("", os.fspath(value)))
        if not text:
            raise InvalidInputError("a location is empty; give a path or a URL such as s3://b/x")
        if scheme := _URL_SCHEME.match(text):
            text = scheme[0].lower() + text[scheme.end() :]
        elif base and not base.is_local and not os.path.isabs(text):
            text = f"{base.path}/{text.removeprefix('./')}"
        else:
            _validate_no_secret(text)
            return cls(escape_name(os.path.abspath(os.path.join(base.path if base else "", text))))
        _validate_no_secret(text)
        if text.startswith("memory://"):
            raise InvalidInputError("worker processes cannot share memory://; use a directory")
        location = cls(escape_name(text))
        # In HTTP, URLs with and without a final "/" name different resources.
        return location if location.is_http else cls(location.url.rstrip("/"))

    def with_options(self, options: StorageOptions | None) -> "Location":
        """Return this location with the given storage options, unless they are empty."""
        if self.is_local or not options:
            return self
        return Location(self.url, json.dumps(dict(options), sort_keys=True))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}", self.options_json, self.read_only_reason)

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/", self.options_json)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def extension(self) -> str:
        """The last suffix of the name in lowercase, with its dot."""
        return os.path.splitext(self.name)[1].lower()

    @property
    def protocol(self) -> str:
        return "file" if self.is_local else self.url.partition(":")[0]

    @property
    def is_local(self) -> bool:
        return self.url.startswith("/")

    @property
    def is_s3(self) -> bool:
        return self.url.startswith(("s3://", "s3a://"))

    @property
    def is_http(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def bucket_url(self) -> str:
        """The protocol and the bucket or host of a URL."""
        return "/".join(self.url.split("/")[:3])

    @property
    def path(self) -> str:
        """The unescaped path or URL, which is passed to the file system."""
        return unescape_name(self.url)

    @property
    def file_system(self) -> FileSystem:
        protocol = self.protocol
        server_url = f"{protocol}://" if protocol in CLASS_BY_PROTOCOL else self.bucket_url
        return get_file_system(server_url, self.options_json)

    def resolve_links(self) -> "Location":
        """Return this location without symbolic links, and with "s3" for its alias "s3a"."""
        if self.is_local:
            return Location(escape_name(os.path.realpath(self.path)))
        return Location(re.sub("^s3a:", "s3:", self.url), self.options_json)

    def get_relative_name(self, other: "Location") -> str | None:
        """Return the name of `other` below this directory: "" if equal, None if outside it.

        Symbolic links are resolved first.
        """
        directory_url, other_url = self.resolve_links().url, other.resolve_links().url
        prefix = directory_url.rstrip("/") + "/"
        return other_url[len(prefix) :] if (other_url + "/").startswith(prefix) else None

    def is_same_file(self, other: "Location") -> bool:
        """Return whether both name one file or directory, also through links or in another case."""
        with suppress(OSError):
            if self.is_local and other.is_local:
                return os.path.samefile(self.path, other.path)
        return self.get_relative_name(other) == ""

    @contextmanager
    def translate_errors(
        self, action: str, error_types: tuple[type[Exception], ...] = (Exception,)
    ) -> Iterator[None]:
        """Convert the client library's `error_types` to a StorageError that names `action`."""
        try:
            yield
        except (FovealError, MemoryError):
            raise
        except error_types as error:
            error_class, reason = self.file_system.classify_error(error)
            reason = escape_name(" ".join(reason.split()))
            raise error_class(f"cannot {action} {self}: {reason}") from error

    def stat(self) -> FileInfo:
        """Return this file's name and fingerprint."""
        with self.translate_errors("read"):
            return self.file_system.stat(self.path)._replace(name=self.name)

    def is_directory(self) -> bool:
        """Return whether this is a directory, or a prefix of at least one object."""
        with self.translate_errors("list"):
            return self.file_system.is_directory(self.path)

    def is_file(self) -> bool:
        """Return whether a file that the credentials may read exists here."""
        # A policy scoped to a prefix returns "forbidden" for a key that does not exist.
        with suppress(NotFoundError, AccessDeniedError):
            return self.stat().size >= 0
        return False

    def list_names(self) -> list[str]:
        """Return the names directly inside this directory; none if it does not exist."""
        with suppress(NotFoundError), self.translate_errors("list"):
            return list(map(escape_name, self.file_system.list_names(self.path)))
        return []

    def walk(
        self,
        should_enter: Callable[[str], bool] = lambda directory: True,
        gaps: ListingGaps | None = None,
    ) -> Iterator[list[FileInfo]]:
        """Yield the files below this directory, in batches and in no particular order.

        Parameters
        ----------
        should_enter
            Receives a subdirectory's relative name with a final "/". False skips it.
        gaps
            Receives the local entries that cannot be read. Without it, they raise an error.
        """
        with self.translate_errors("list"):
            yield from self.file_system.walk(self.path, should_enter, gaps)

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        """Read this file, or the byte range that a Python slice `start:end` selects."""
        with self.translate_errors("read"):
            return self.file_system.read_bytes(self.path, start, end)

    def open_reader(self, size: int | None = None, read_ahead: bool = True) -> BinaryIO:
        """Open this file for seeking and reading. Wrap reads in `translate_errors`."""
        with self.translate_errors("read"):
            return self.file_system.open_reader(self.path, size, read_ahead)

    @contextmanager
    def open_writer(self) -> Iterator[BinaryIO]:
        """Open a file that replaces this one atomically, unless the `with` block raises."""
        self._validate_writable()
        # Any other exception in the block is the caller's, and is not a storage failure.
        with self.translate_errors("write", self.file_system.write_errors), ExitStack() as stack:
            with self.translate_errors("write"):
                file = stack.enter_context(self.file_system.open_writer(self.path))
            yield file
            with self.translate_errors("write"):
                stack.close()

    def write_bytes(self, data: bytes) -> None:
        """Replace this file atomically."""
        with self.open_writer() as file:
            file.write(data)

    def create_exclusive(self, data: bytes) -> bool:
        """Write this file unless it exists. Exactly one concurrent writer receives True.

        `data` must be unique to the caller: if a response is lost, the file is read and compared
        with `data` to determine whether this write succeeded.
        """
        self._validate_writable()
        for remaining_attempts in reversed(range(_MAX_CREATE_ATTEMPTS)):
            try:
                with self.translate_errors("write"):
                    self.file_system.create_exclusive(self.path, data)
                return True
            except StorageError:
                with suppress(NotFoundError, AccessDeniedError):
                    return self.read_bytes() == data
                if not remaining_attempts:
                    raise
        return False

    def move_to(self, destination: "Location") -> None:
        """Rename this file within its file system."""
        self._validate_writable()
        with self.translate_errors("move"):
            self.file_system.move(self.path, destination.path)

    def delete(self) -> None:
        """Delete this file, if it exists."""
        self._validate_writable()
        with suppress(NotFoundError), self.translate_errors("delete"):
            self.file_system.delete(self.path)

    def _validate_writable(self) -> None:
        if self.read_only_reason:
            raise AccessDeniedError(f"cannot write {self}: {self.read_only_reason}")


def _validate_no_secret(text: str) -> None:
    redacted_text = redact_secrets(text)
    if redacted_text != text:
        raise SafetyCheckError(
            f"the URL {redacted_text} contains a password, token or signature, which would be "
            "stored; use a URL without one, with credentials from the environment or a profile"
        )
