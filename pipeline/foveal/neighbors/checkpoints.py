"""Checkpoints of a long all-pairs job, from which an interrupted run resumes.

A checkpoint is one Parquet file per tile and a `state.json` that lists them, in a directory under
`pending/` that is named after the job. It is a cache: if any part of it is missing, corrupt or in
another format, the job starts from the beginning. Garbage collection deletes abandoned files.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import ceil
from typing import NamedTuple

from pydantic import Field, ValidationError

from foveal.distances.top_k import TopKState
from foveal.errors import CorruptDataError, StorageError
from foveal.execution.executor import Executor, Future
from foveal.io.location import Location
from foveal.neighbors.job import NeighborsJob
from foveal.progress import logger
from foveal.settings import Settings
from foveal.storage import parquet
from foveal.storage.layout import PENDING_DIRECTORY
from foveal.storage.manifest import StoredFile

# This is part of the directory's name. Increment it when the meaning of a checkpoint changes.
_FORMAT_VERSION = 2
_MANIFEST_NAME = "state.json"


class ReductionState(NamedTuple):
    """The progress of an all-pairs job."""

    tiles: list[range]
    states: list[Future[TopKState]]  #: One for each tile.
    next_offset: int  #: All pairs of tiles with a smaller offset have been merged into `states`.


class _CheckpointManifest(Settings):
    next_offset: int
    files: list[StoredFile] = Field(min_length=1)


class CheckpointStore:
    """Saves and loads the checkpoint of `job`, with one task per tile on `executor`."""

    def __init__(self, executor: Executor, job: NeighborsJob) -> None:
        self._executor, self._snapshot, self._root = executor, job.snapshot, job.snapshot.root
        manifest = job.snapshot.manifest
        job_key = _FORMAT_VERSION, manifest.row_files, manifest.deletions, job.blocks, job.k
        job_hash = hashlib.sha256(repr(job_key).encode()).hexdigest()
        self._directory = f"{PENDING_DIRECTORY}/neighbors-{job_hash[:16]}"
        self._manifest_name = f"{self._directory}/{_MANIFEST_NAME}"
        self._file_names: list[str] = []

    def load(self) -> ReductionState | None:
        """Return the progress that an earlier run saved, or None without a valid checkpoint."""
        with suppress(StorageError, CorruptDataError, ValidationError):
            document = (self._root / self._manifest_name).read_bytes()
            manifest = _CheckpointManifest.model_validate_json(document)
            # A corrupt manifest must not cause a file elsewhere to be read, or later deleted.
            names = (self._root / self._directory).list_names()
            file_names = [file.name for file in manifest.files]
            if {f"{self._directory}/{name}" for name in names}.issuperset(file_names):
                self._file_names = file_names
                tiles = self._snapshot.split_into_tiles(ceil(len(self._snapshot) / len(file_names)))
                states = self._read_states(manifest, tiles)
                logger.info("Resuming from a checkpoint")
                return ReductionState(tiles, states, manifest.next_offset)
        return None

    def save(self, reduction: ReductionState) -> list[Future[TopKState]]:
        """Replace the checkpoint with `reduction`, and return the states to continue from.

        These are read from the new files, so that losing a worker does not repeat earlier rounds.
        If saving fails, they are the states of `reduction`.
        """
        tiles, states, next_offset = reduction
        write = partial(_write_state, self._root, self._directory, next_offset)
        writes = map(self._executor.submit, (partial(write, tile) for tile in tiles), states)
        try:
            files = list(self._executor.iterate_results(writes))
            manifest = _CheckpointManifest(next_offset=next_offset, files=files)
            saved_states = self._read_states(manifest, tiles)
            (self._root / self._manifest_name).write_bytes(manifest.model_dump_json().encode())
        except (StorageError, CorruptDataError) as error:
            logger.warning("Continuing without a new checkpoint: %s", error)
            return states
        self._delete_files(self._file_names)
        self._file_names = [file.name for file in files]
        return saved_states

    def delete(self) -> None:
        """Delete the checkpoint that this run loaded or saved, if there is one."""
        if self._file_names:
            self._delete_files([self._manifest_name, *self._file_names])

    def _read_states(self, manifest: _CheckpointManifest, tiles: list[range]) -> list[Future]:
        """Load the state of each tile on the workers, and wait until all have been validated."""
        read = partial(_read_state, self._root, manifest.next_offset)
        pairs = zip(tiles, manifest.files, strict=False)  # The checksums detect a wrong count.
        states = [self._executor.submit(partial(read, tile, file)) for tile, file in pairs]
        self._executor.wait(states)
        return states

    def _delete_files(self, names: Sequence[str]) -> None:
        with suppress(StorageError):  # Garbage collection deletes whatever remains.
            for name in names:
                (self._root / name).delete()


def _write_state(
    root: Location, directory: str, next_offset: int, tile: range, state: TopKState
) -> StoredFile:
    checksum = _compute_checksum(state, next_offset, tile)
    return parquet.write_arrays(root, directory, state._asdict(), settings=checksum)


def _read_state(root: Location, next_offset: int, tile: range, file: StoredFile) -> TopKState:
    """Read `file`. Raise CorruptDataError unless it is the state of `tile` at `next_offset`."""
    # Parquet has no checksum for its metadata, so corruption there raises these errors instead.
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        arrays, checksum = parquet.read_arrays(root, file)
        state = TopKState(**arrays)
        if checksum == _compute_checksum(state, next_offset, tile):
            return state
    raise CorruptDataError(f"the checkpoint file {root / file.name} is corrupt")


def _compute_checksum(state: TopKState, next_offset: int, tile: range) -> str:
    """Identify `state` and the values derived from `state.json`, to detect corruption of either."""
    return f"{parquet.hash_arrays(state._asdict())}-{next_offset}-{tile.start}-{tile.stop}"
