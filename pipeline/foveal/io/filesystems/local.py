"""The local file system, with atomic and durable writes, which fsspec's lacks."""

import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import psutil

from foveal.io.filesystems.base import (
    MISSING_SIZE,
    TEMPORARY_PREFIX,
    FileInfo,
    FileSystem,
    ListingGaps,
)
from foveal.io.names import escape_name

_LISTING_BATCH_SIZE = 4096


class LocalFileSystem(FileSystem):
    supports_commits = True

    def stat(self, path: str) -> FileInfo:
        return _make_file_info("", os.stat(path))

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(path)

    def list_names(self, path: str) -> list[str]:
        return os.listdir(path)

    def walk(
        self, path: str, should_enter: Callable[[str], bool], gaps: ListingGaps | None
    ) -> Iterator[list[FileInfo]]:
        return _DirectoryWalker(should_enter, gaps).walk(path)

    def read_bytes(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with open(path, "rb") as file:
            if start is None and end is None:
                return file.read()
            start, end, _ = slice(start, end).indices(os.fstat(file.fileno()).st_size)
            file.seek(start)
            return file.read(max(0, end - start))

    def open_reader(self, path: str, size: int | None, read_ahead: bool) -> BinaryIO:
        return open(path, "rb")

    def open_writer(self, path: str) -> AbstractContextManager[BinaryIO]:
        return _open_temporary_file(path, publish=os.replace)

    def create_exclusive(self, path: str, data: bytes) -> None:
        # A hard link fails if `path` exists, and never exposes a partly written file.
        with _open_temporary_file(path, publish=os.link) as file:
            file.write(data)

    def move(self, path: str, new_path: str) -> None:
        os.replace(path, new_path)

    def delete(self, path: str) -> None:
        os.unlink(path)

    def is_confirmed_missing(self, path: str) -> bool:
        return _is_confirmed_missing(path)


def has_entries(directory: str, counts_hidden: bool = True) -> bool:
    """Return whether `directory` can be listed and is not empty, unlike an unused mount point."""
    with suppress(OSError), os.scandir(directory) as entries:
        return any(counts_hidden or not entry.name.startswith(".") for entry in entries)
    return False


def _is_empty_directory(path: str) -> bool:
    """Return whether `path` is missing or has only hidden files, such as `.not_mounted`."""
    return not has_entries(path, counts_hidden=False)


def _is_confirmed_missing(path: str) -> bool:
    return not _is_empty_directory(os.path.dirname(os.path.realpath(path)))


@contextmanager
def _open_temporary_file(path: str, publish: Callable[[str, str], None]) -> Iterator[BinaryIO]:
    """Yield a temporary file beside `path`, then sync it and call `publish(temporary, path)`."""
    directory = os.path.dirname(path)
    temporary_path = os.path.join(directory, TEMPORARY_PREFIX + uuid.uuid4().hex)
    try:
        os.makedirs(directory, exist_ok=True)
        with open(temporary_path, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        publish(temporary_path, path)
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    finally:
        with suppress(OSError):
            os.unlink(temporary_path)


def _make_file_info(name: str, status: os.stat_result) -> FileInfo:
    size = status.st_size if stat.S_ISREG(status.st_mode) else MISSING_SIZE
    return FileInfo(name, size, status.st_mtime_ns % 2**63, status.st_mtime)


class _Directory(NamedTuple):
    """A directory that has not been listed yet."""

    path: str
    #: The escaped name relative to the root, with a final "/". It is empty for the root.
    name: str
    #: The (device, inode) of each enclosing directory.
    ancestors: frozenset[tuple[int, int]]
    parent_device: int
    #: Whether `path` may contain a symbolic link that is not yet resolved.
    is_link: bool


class _DirectoryWalker:
    """A recursive listing that follows symbolic links and records or raises every error."""

    def __init__(self, should_enter: Callable[[str], bool], gaps: ListingGaps | None) -> None:
        self._should_enter = should_enter
        self._raises_errors = gaps is None
        self._gaps = gaps or ListingGaps()
        self._previous_mount_points, self._gaps.mount_points = self._gaps.mount_points, set()
        # A bind mount may have the device number of its parent, so only this table shows it.
        self._mount_paths = {mount.mountpoint for mount in psutil.disk_partitions(all=True)}

    def walk(self, root: str) -> Iterator[list[FileInfo]]:
        batch: list[FileInfo] = []
        stack = [_Directory(root, "", frozenset(), 0, is_link=True)]
        while stack:
            directory = stack.pop()
            path, prefix, ancestors, _, is_link = directory
            try:
                status = os.stat(path)
                if (status.st_dev, status.st_ino) in ancestors:
                    continue  # A link to an enclosing directory would loop, or leave the tree.
                ancestors |= {(status.st_dev, status.st_ino)}
                if is_link:
                    ancestors |= _find_ancestors(path)
                    path = os.path.realpath(path)
                if prefix:
                    self._record_mount_state(directory, status.st_dev)
                with os.scandir(path) as entries:
                    for entry in entries:
                        name = prefix + escape_name(entry.name)
                        try:
                            if not entry.is_dir():
                                batch.append(_make_file_info(name, entry.stat()))
                            elif self._should_enter(name + "/"):
                                child = entry.path, name + "/", ancestors, status.st_dev
                                stack.append(_Directory(*child, entry.is_symlink()))
                        except OSError as error:
                            batch += self._handle_entry_error(entry, name, error)
                        if len(batch) == _LISTING_BATCH_SIZE:
                            yield batch
                            batch = []
            except OSError as error:
                self._record_error(prefix, error)
        # A mount point in a part of the tree that could not be listed stays recorded.
        gap_names = (*self._gaps.unreadable, *self._gaps.unconfirmed)
        self._gaps.mount_points.update(
            name for name in self._previous_mount_points if name.startswith(gap_names)
        )
        yield batch

    def _record_mount_state(self, directory: _Directory, device: int) -> None:
        path, name, _, parent_device, is_link = directory
        if not is_link and (device != parent_device or path in self._mount_paths):
            self._gaps.mount_points.add(name)
        elif (is_link or name in self._previous_mount_points) and _is_empty_directory(path):
            self._gaps.unconfirmed[name] = (
                "the directory is empty, as if its volume were not mounted; "
                "mount it, or delete the directory or link to remove its items"
            )

    def _handle_entry_error(self, entry: os.DirEntry, name: str, error: OSError) -> list[FileInfo]:
        """Record why `entry` has no status. Return its record if it is a broken link."""
        if not entry.is_symlink() or isinstance(error, PermissionError):
            # Without a status, it is unknown whether the entry is a file or a directory.
            self._record_error(name, error)
            return []
        reason = (
            f"the target of the link is unavailable ({error.strerror}); "
            "mount its volume, or delete the link to remove its items"
        )
        self._gaps.unconfirmed[name + "/"] = reason
        if not (isinstance(error, FileNotFoundError) and _is_confirmed_missing(entry.path)):
            self._gaps.unconfirmed[name] = reason
        return [FileInfo(name, MISSING_SIZE, 0)]

    def _record_error(self, name: str, error: OSError) -> None:
        if name and isinstance(error, FileNotFoundError):
            return  # It was deleted during the listing.
        if not name or self._raises_errors:
            raise error
        self._gaps.unreadable[name] = error.strerror or str(error)


def _find_ancestors(path: str) -> frozenset[tuple[int, int]]:
    """Return the (device, inode) of each directory above `path`, as written and as resolved."""
    statuses = map(os.stat, (*Path(path).parents, *Path(path).resolve().parents))
    return frozenset((status.st_dev, status.st_ino) for status in statuses)
