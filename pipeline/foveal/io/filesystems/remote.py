"""Any remote file system that fsspec implements."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import fsspec

from foveal.errors import InvalidInputError
from foveal.io.filesystems.base import MISSING_SIZE, FileInfo, FileSystem, ListingGaps, hash_text
from foveal.io.names import escape_name
from foveal.io.storage_options import StorageOptions

READ_AHEAD_BYTES = 4 << 20
# The implementations name a file's version differently. The first key present is used.
_VERSION_KEYS = "ETag", "etag", "mtime", "created", "LastModified", "last_modified", "modify"


class RemoteFileSystem(FileSystem):
    """A file system that connects on first use."""

    def __init__(self, server_url: str, options: StorageOptions) -> None:
        super().__init__(server_url, options)
        self._thread_state = threading.local()

    @property
    def client(self) -> Any:
        """The fsspec file system of this thread. Threads cannot share an FTP connection."""
        if not hasattr(self._thread_state, "client"):
            self._thread_state.client = self.create_client()
        return self._thread_state.client

    def create_client(self) -> Any:
        """Return an fsspec file system for `server_url`."""
        protocol = self.server_url.partition(":")[0]
        try:
            client_class = fsspec.get_filesystem_class(protocol)
            options = client_class._get_kwargs_from_urls(self.server_url) | dict(self.options)
            # The listings cache would hide the changes of other writers.
            return client_class(**options | {"use_listings_cache": False})
        except (ValueError, ImportError, TypeError) as error:
            raise InvalidInputError(f"cannot use {protocol}:// locations: {error}") from error

    def stat(self, path: str) -> FileInfo:
        return _make_file_info("", self.client.info(path))

    def is_directory(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return self.client.info(path)["type"] == "directory"
        return False

    def list_names(self, path: str) -> list[str]:
        return list(self._list_directory(path))

    def walk(
        self, path: str, should_enter: Callable[[str], bool], gaps: ListingGaps | None
    ) -> Iterator[list[FileInfo]]:
        # fsspec's `find` would skip a directory that cannot be listed.
        stack = [(path, "")]
        while stack:
            directory, prefix = stack.pop()
            batch, entries = [], self._list_directory(directory)
            if gaps and prefix and not entries:  # The FTP client reports any error in this way.
                gaps.unconfirmed[prefix] = (
                    "the directory is empty or cannot be listed; delete it to remove its items"
                )
            for entry_name, details in entries.items():
                name = prefix + escape_name(entry_name)
                if details["type"] != "directory":
                    batch.append(_make_file_info(name, details))
                elif should_enter(name + "/"):
                    stack.append((f"{directory}/{entry_name}", name + "/"))
            yield batch

    def read_bytes(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        if start is not None and start < 0:  # Some implementations reject a negative offset.
            start = max(0, start + self.stat(path).size)
        return self.client.cat_file(self.client._strip_protocol(path), start=start, end=end)

    def is_confirmed_missing(self, path: str) -> bool:
        with suppress(Exception):
            return bool(self._list_directory(path.rpartition("/")[0]))
        return False

    def start_read(self, path: str) -> Callable[[], bytes]:
        if not self.client.async_impl:
            return super().start_read(path)
        return asyncio.run_coroutine_threadsafe(self.read_async(path), self.client.loop).result

    async def read_async(self, path: str) -> bytes:
        """Read a whole file on the client's event loop."""
        return await self.client._cat_file(path)

    def open_reader(self, path: str, size: int | None, read_ahead: bool) -> BinaryIO:
        cache_type = "readahead" if read_ahead else "none"
        return self.client.open(path, "rb", block_size=READ_AHEAD_BYTES, cache_type=cache_type)

    @contextmanager
    def open_writer(self, path: str) -> Iterator[BinaryIO]:
        file = self.client.open(path, "wb", autocommit=False)
        with discard_on_error(file):
            yield file
        file.close()
        file.commit()

    def move(self, path: str, new_path: str) -> None:
        # fsspec's `mv` would expand globs.
        self.client.cp_file(path, new_path)
        self.delete(path)

    def delete(self, path: str) -> None:
        self.client.rm_file(path)

    def _list_directory(self, path: str) -> dict[str, dict[str, Any]]:
        """Return fsspec's details of each entry of a directory, by name."""
        entries = {item["name"].rstrip("/"): item for item in self.client.ls(path, detail=True)}
        entries.pop(self.client._strip_protocol(path), None)
        return {name.rpartition("/")[2]: details for name, details in entries.items()}


@contextmanager
def discard_on_error(file: Any) -> Iterator[None]:
    """Abort the upload of an fsspec file if the `with` block raises."""
    try:
        yield
    except BaseException:
        with suppress(Exception):
            file.discard()
        file.closed = True  # Otherwise its finalizer would complete the upload.
        raise


def _make_file_info(name: str, details: dict[str, Any]) -> FileInfo:
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    size = MISSING_SIZE if details["type"] == "directory" else details.get("size") or 0
    return FileInfo(name, size, hash_text(str(version)))
