"""An index directory: immutable objects, and the numbered manifests that reference them."""

import json
import re
import uuid
from contextlib import suppress
from dataclasses import dataclass

from foveal.errors import CorruptDataError, InvalidInputError, NotFoundError, SafetyCheckError
from foveal.io.filesystems.base import TEMPORARY_PREFIX, FileInfo
from foveal.io.location import Location
from foveal.storage import maps, parquet
from foveal.storage.layout import (
    INDEX_MARKER,
    MANIFEST_DIRECTORY,
    format_manifest_name,
    is_object_directory,
)
from foveal.storage.manifest import Manifest

# A directory that has only entries with these prefixes is treated as empty.
_IGNORED_PREFIXES = (TEMPORARY_PREFIX, ".DS_Store", "lost+found")
_MARKER_CONTENT = re.compile(rb'\{"foveal_index": "[0-9a-f]{32}"\}')


@dataclass(frozen=True)
class Repository:
    """Reads the manifests at `root`. A `Transaction` writes them."""

    root: Location

    def validate_writable(self) -> None:
        """Raise unless the file system can commit safely."""
        if not self.root.file_system.supports_commits:
            raise SafetyCheckError(
                f"cannot write the index {self.root}: commits need atomic creation, which Foveal "
                "supports only on local disks and S3; keep the index there"
            )

    def validate_index_directory(self) -> None:
        """Raise unless `root` is writable and is an index, is empty or does not exist."""
        self.validate_writable()
        if self.root.is_local and self.root.is_file():
            raise InvalidInputError(f"{self.root} is a file; an index is a directory")
        names = [name for name in self.root.list_names() if not name.startswith(_IGNORED_PREFIXES)]
        if names and not self.is_index():
            raise SafetyCheckError(
                f"{self.root} contains other files (such as {min(names)}) and is not an index; "
                "name a new or empty directory"
            )

    def is_index(self) -> bool:
        """Return whether `root` has a marker or a manifest that Foveal wrote."""
        marker = self.root / INDEX_MARKER
        if marker.is_file() and _MARKER_CONTENT.fullmatch(marker.read_bytes()):
            return True
        with suppress(CorruptDataError):
            return bool(self.list_snapshot_numbers() and self.read_latest_valid_manifest())
        return False

    def initialize(self) -> None:
        """Make `root` an index if it is not one yet, and test its conditional writes."""
        self.validate_index_directory()
        marker = self.root / INDEX_MARKER
        contents = (json.dumps({"foveal_index": uuid.uuid4().hex}).encode() for _ in range(2))
        if all(map(marker.create_exclusive, contents)):
            raise SafetyCheckError(
                f"the server of {self.root} ignores conditional writes (If-None-Match), so two "
                "runs could overwrite each other; keep the index on a server that supports them"
            )

    def list_snapshot_numbers(self) -> list[int]:
        """Return the numbers of the stored manifests in ascending order."""
        names = (self.root / MANIFEST_DIRECTORY).list_names()
        return sorted(int(name[:12]) for name in names if re.fullmatch(r"\d{12}\.json", name))

    def read_manifest(self, number: int) -> Manifest:
        """Return the manifest of snapshot `number`, or raise CorruptDataError if it is invalid."""
        location = self.root / format_manifest_name(number)
        try:
            return Manifest.from_document(json.loads(location.read_bytes()), self.root)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            remedy = f"run `foveal restore INDEX {number - 1}`"
            if number == 1:
                remedy = "index the source into a new directory"
            raise CorruptDataError(f"{location} is corrupt; {remedy}") from error

    def read_latest_manifest(self) -> Manifest | None:
        """Return the newest manifest, or None if nothing has been committed."""
        numbers = self.list_snapshot_numbers()
        return self.read_manifest(numbers[-1]) if numbers else None

    def read_latest_valid_manifest(self) -> Manifest:
        """Return the newest manifest that is not corrupt."""
        numbers = self.list_snapshot_numbers()
        for number in reversed(numbers):
            with suppress(CorruptDataError):
                return self.read_manifest(number)
        return self.read_manifest(numbers[-1])

    def read_retained_manifest(self, number: int | None = None) -> Manifest:
        """Return the manifest of a snapshot that has not expired; by default the newest."""
        numbers = self.list_snapshot_numbers()
        if not numbers:
            if self.is_index():
                raise InvalidInputError(f"{self.root} has no snapshot yet; let indexing finish")
            problem = "is not a Foveal index" if self.root.list_names() else "does not exist"
            raise InvalidInputError(f"{self.root} {problem}; create an index with `foveal index`")
        if number is None:
            return self.read_manifest(numbers[-1])
        oldest_number = self.read_latest_valid_manifest().oldest_number
        if number not in numbers or number < oldest_number:
            problem = "has expired" if 0 < number < oldest_number else "does not exist"
            raise InvalidInputError(
                f"snapshot {number} {problem}; choose from {oldest_number} to {numbers[-1]}"
            )
        return self.read_manifest(number)

    def read_history(self) -> list[Manifest]:
        """Return the valid manifests of the snapshots that have not expired, oldest first."""
        oldest_number, manifests = self.read_retained_manifest().oldest_number, []
        for number in self.list_snapshot_numbers():
            if number >= oldest_number:
                with suppress(CorruptDataError, NotFoundError):
                    manifests.append(self.read_manifest(number))
        return manifests

    def list_objects(self) -> dict[str, FileInfo]:
        """Return the stored objects by name, without entering directories such as lost+found."""
        with suppress(NotFoundError):
            batches = self.root.walk(is_object_directory)
            return {file.name: file for batch in batches for file in batch}
        return {}

    def read_marked_names(self, manifest: Manifest) -> set[str]:
        """Return the names of the objects that `manifest` marks as garbage."""
        names: set[str] = set()
        for mark in manifest.marks:
            # gc deletes `mark.file` after the objects that it lists, so none outlives it.
            with suppress(CorruptDataError):
                names.update(parquet.read_table(self.root, mark.file)["name"].to_pylist())
        return names

    def list_usable_names(self, manifest: Manifest) -> set[str]:
        """Return the objects and complete map groups that a successor of `manifest` may use."""
        # The marks are read first, so that an object that is deleted concurrently is not listed.
        marked_names = self.read_marked_names(manifest)
        names = self.list_objects().keys() - marked_names
        return names | maps.find_complete_groups(names)
