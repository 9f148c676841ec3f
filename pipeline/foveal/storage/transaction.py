"""Commits, under optimistic concurrency control.

A commit creates the next manifest with a conditional write. If another writer commits first, the
transaction checks its preconditions against that writer's manifest and applies its update there.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from foveal.errors import CommitConflictError
from foveal.storage.layout import format_manifest_name
from foveal.storage.manifest import Manifest
from foveal.storage.snapshot import Snapshot


class Precondition(NamedTuple):
    """A part of the manifest that no other writer may have changed since the base snapshot."""

    description: str
    get_value: Callable[[Manifest], object]


SAME_SNAPSHOT = Precondition("snapshot", lambda manifest: manifest.commit_id)
SAME_ROWS = Precondition("rows", lambda manifest: (manifest.row_files, manifest.deletions))
SAME_RECIPE = Precondition("recipe", lambda manifest: manifest.recipe)
SAME_MODELS = Precondition("models", lambda manifest: manifest.models)
SAME_SOURCE = Precondition("source", lambda manifest: (manifest.source, manifest.failures))


def require_same_descriptors(block_names: tuple[str, ...]) -> Precondition:
    """Return the precondition that the computed blocks and `block_names` keep their values."""
    return Precondition(
        "descriptors", lambda manifest: manifest.compute_descriptor_hash(block_names)
    )


@dataclass(frozen=True)
class Transaction:
    """One change to an index.

    Attributes
    ----------
    base
        The snapshot from which the change was computed. For a new index its number is 0, and the
        commit fails if any snapshot exists.
    operation
        The name that `history` shows.
    update
        Returns the new manifest, given the latest one. It is called again after a conflict.
    preconditions
        The values that must be equal in `base` and the latest manifest.
    skips_corrupt_manifests
        Whether to build on the latest valid manifest if newer ones are corrupt.
    """

    base: Snapshot
    operation: str
    update: Callable[[Manifest], Manifest]
    preconditions: Sequence[Precondition] = ()
    skips_corrupt_manifests: bool = False

    def commit(self) -> Snapshot:
        """Commit the change and return the new snapshot, or raise CommitConflictError."""
        repository = self.base.repository
        repository.validate_writable()
        while True:
            latest_number = max(repository.list_snapshot_numbers(), default=0)
            latest = self._read_latest_manifest()
            self._validate_preconditions(latest)
            manifest = self.update(latest).replace(
                number=latest_number + 1,
                commit_id=uuid.uuid4().hex,
                created=datetime.now(UTC),
                operation=self.operation,
            )
            self._validate_new_objects(latest, manifest)
            # Garbage collection deletes old manifests, so creating one can succeed for an
            # outdated number. The latest number is therefore checked again.
            is_latest = max(repository.list_snapshot_numbers(), default=0) == latest_number
            location = repository.root / format_manifest_name(manifest.number)
            if is_latest and location.create_exclusive(manifest.model_dump_json(indent=1).encode()):
                return Snapshot(repository.root, manifest)

    def _read_latest_manifest(self) -> Manifest:
        repository = self.base.repository
        if self.skips_corrupt_manifests:
            return repository.read_latest_valid_manifest()
        if self.base.manifest.number == 0:
            return repository.read_latest_manifest() or self.base.manifest
        return repository.read_retained_manifest()

    def _validate_preconditions(self, latest: Manifest) -> None:
        base = self.base.manifest
        for description, get_value in self.preconditions if base.number else [SAME_SNAPSHOT]:
            if get_value(latest) != get_value(base):
                raise self._make_conflict_error(f"another run has changed the {description}")

    def _validate_new_objects(self, latest: Manifest, manifest: Manifest) -> None:
        """Raise if garbage collection has marked or deleted an object that this commit adds."""
        if not latest.number:  # Garbage collection needs a snapshot.
            return
        old_names = {file.name for m in (latest, self.base.manifest) for file in m.list_files()}
        new_names = {file.name for file in manifest.list_files()} - old_names
        if not new_names:
            return
        usable_names = self.base.repository.list_usable_names(latest)
        missing_names = new_names - usable_names
        if not missing_names:
            new_rows = tuple(file for file in manifest.row_files if file.name in new_names)
            map_groups = self.base.make_draft(row_files=new_rows).list_map_groups()
            if missing_names := map_groups - usable_names:
                missing_names -= self.base.list_map_groups()
        if missing_names:
            raise self._make_conflict_error(
                f"{len(missing_names):,} new objects are missing or marked for garbage collection"
            )

    def _make_conflict_error(self, reason: str) -> CommitConflictError:
        return CommitConflictError(
            f"cannot commit {self.operation!r} to {self.base.root}: {reason}; rerun the command"
        )
