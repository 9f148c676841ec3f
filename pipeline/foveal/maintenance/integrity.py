"""Detection of missing and corrupt objects. The next indexing run repairs them."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from foveal import storage
from foveal.errors import CorruptDataError, NotFoundError, StorageError
from foveal.execution.context import ExecutionContext
from foveal.execution.executor import Stage
from foveal.io.location import Location
from foveal.primitives.batching import make_batch_slices
from foveal.progress import logger
from foveal.storage import maps, parquet
from foveal.storage.layout import CORRUPTION_DIRECTORY, is_corruption_report, make_unique_name
from foveal.storage.manifest import RowsFile, StoredFile
from foveal.storage.row_files import SECONDS_PER_ROW
from foveal.storage.snapshot import Snapshot

_GROUPS_PER_TASK = 16


@dataclass(frozen=True)
class VerifyReport:
    """The result of `Index.verify`. Its field names are JSON keys."""

    #: The number of the verified snapshot.
    snapshot: int
    #: The number of Parquet files and map groups that were read.
    checked: int
    #: The names of those that are missing or corrupt.
    damaged: list[str]


class Corruption(NamedTuple):
    files: set[str]
    map_groups: set[str]
    #: Whether the rows of some items are in corrupt files.
    has_lost_rows: bool
    #: The reports of `verify` that were read. They are deleted after the repair.
    reports: list[Location]


def verify_snapshot(execution: ExecutionContext, snapshot: Snapshot) -> VerifyReport:
    """Read every object of `snapshot`, and record the corrupt ones in the index."""
    executor = execution.get_executor(len(snapshot) * SECONDS_PER_ROW, snapshot.root)

    def check_objects(
        title: str, objects: Sequence[StoredFile | str], batch_size: int
    ) -> list[str]:
        batches = [objects[batch] for batch in make_batch_slices(len(objects), batch_size)]
        stage = Stage(title, "objects", [len(batch) for batch in batches])
        results = executor.map(partial(find_invalid_objects, snapshot.root), batches, stage)
        return [name for names in results for name in names]

    files = snapshot.manifest.list_files()
    corrupt_names = check_objects("Verifying tables", files, 1)
    groups = sorted(exclude_corrupt_files(snapshot, corrupt_names).list_map_groups())
    corrupt_names = sorted(
        corrupt_names + check_objects("Verifying maps", groups, _GROUPS_PER_TASK)
    )
    if corrupt_names:
        try:
            report = snapshot.root / make_unique_name(CORRUPTION_DIRECTORY, ".json")
            report.write_bytes(json.dumps(corrupt_names).encode())
        except StorageError as error:
            logger.warning("The next indexing run will not know of this corruption: %s", error)
    return VerifyReport(snapshot.manifest.number, len(files) + len(groups), corrupt_names)


def find_invalid_objects(root: Location, objects: Sequence[StoredFile | str]) -> list[str]:
    invalid_objects = [item for item in objects if not is_valid_object(root, item)]
    return [item if isinstance(item, str) else item.name for item in invalid_objects]


def is_valid_object(root: Location, item: StoredFile | str) -> bool:
    """Read a Parquet file or a named map group in full, which verifies every checksum."""
    try:
        if isinstance(item, str):
            json.loads((root / item / "zarr.json").read_bytes())
            layers = (storage.zarr_groups.read_maps(root / item / name) for name in maps.LAYERS)
            return len(set(map(len, layers))) == 1
        with parquet.open_file(root, item) as file:
            row_count = file.metadata.num_rows
        for _ in parquet.scan_rows(root, item, None, np.arange(row_count)):
            pass
        return not isinstance(item, RowsFile) or row_count == item.row_count
    except (CorruptDataError, NotFoundError, ValueError):
        return False


def find_corruption(snapshot: Snapshot) -> Corruption:
    """Find the objects that are missing, have the wrong size or are in a report of `verify`."""
    objects = snapshot.repository.list_objects()
    reports = [snapshot.root / name for name in objects if is_corruption_report(name)]
    reported_names: set[str] = set()
    for report in reports:
        with suppress(NotFoundError, ValueError):
            reported_names.update(json.loads(report.read_bytes()))
    corrupt_files = {
        file.name
        for file in snapshot.manifest.list_files()
        if file.name in reported_names
        or file.name not in objects
        or objects[file.name].size != file.size
    }
    valid_groups = maps.find_complete_groups(objects) - reported_names
    remaining = exclude_corrupt_files(snapshot, corrupt_files)
    corrupt_groups = remaining.list_map_groups() - valid_groups
    return Corruption(corrupt_files, corrupt_groups, len(remaining) < len(snapshot), reports)


def exclude_corrupt_files(snapshot: Snapshot, corrupt_names: Collection[str]) -> Snapshot:
    """Return a draft without the rows that depend on corrupt files. Indexing adds them again."""
    manifest = snapshot.manifest
    deletions, failures = (
        file if file and file.name not in corrupt_names else None
        for file in (manifest.deletions, manifest.failures)
    )
    row_files = tuple(
        file
        for file in manifest.row_files
        if file.name not in corrupt_names and (deletions or not file.deleted_count)
    )
    return snapshot.make_draft(row_files=row_files, deletions=deletions, failures=failures)
