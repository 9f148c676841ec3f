"""Garbage collection in two phases: one run marks unreferenced objects, and a later one sweeps.

Marking is a commit, and no later commit may reference a marked object. A concurrent writer
therefore either commits first and keeps its objects, or sees the mark and fails its commit.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

import pyarrow as pa

from foveal.errors import CommitConflictError, CorruptDataError, NotFoundError, validate_minimum
from foveal.io.filesystems.base import MAX_CONCURRENT_REQUESTS, FileInfo
from foveal.io.location import Location
from foveal.storage import layout, maps, parquet
from foveal.storage.manifest import GarbageMark, Manifest
from foveal.storage.repository import Repository
from foveal.storage.snapshot import Snapshot
from foveal.storage.transaction import SAME_SNAPSHOT, Transaction

# The segments of an interrupted run can be reused for this many grace periods.
_PENDING_GRACE_PERIOD_COUNT = 7
# Marking commits a new manifest, so it is skipped if the only garbage is fewer manifests than this.
_MIN_GARBAGE_MANIFESTS = 3


@dataclass(frozen=True)
class CleanupReport:
    """The result of `Index.gc`. Its field names are JSON keys."""

    #: The number and the size of the objects that this run marked.
    marked: int
    marked_bytes: int
    #: The number of objects that an earlier run marked and this one deleted.
    deleted: int
    #: The numbers of the oldest retained snapshot and of the newest.
    oldest: int
    snapshot: int


def collect_garbage(
    root: Location, keep_days: float, grace_hours: float
) -> tuple[Snapshot, CleanupReport]:
    """Sweep what was marked `grace_hours` ago, and mark what no retained snapshot references.

    A snapshot is retained if it was the newest at any time in the last `keep_days`.
    """
    validate_minimum("keep_days", keep_days, 0)
    validate_minimum("grace_hours", grace_hours, 0)
    repository, grace_seconds, deleted_count = Repository(root), grace_hours * 3600, 0
    repository.validate_writable()
    while True:
        base, now = Snapshot.from_location(root), time.time()
        latest = base.manifest
        marks = [m for m in latest.marks if now - m.marked_time.timestamp() < grace_seconds]
        deleted_count += sum(_sweep_mark(root, mark) for mark in latest.marks if mark not in marks)
        objects = repository.list_objects()
        try:
            retained = _select_retained_manifests(repository, latest, now - keep_days * 86400)
            kept_names = _list_referenced_names(root, retained)
        except (CorruptDataError, NotFoundError):
            if repository.list_snapshot_numbers()[-1] == latest.number:
                raise
            continue  # A concurrent collection has deleted an object of `latest`.
        kept_names |= repository.read_marked_names(latest)
        kept_names |= {mark.file.name for mark in latest.marks}
        kept_names |= _list_recent_names(objects, now, grace_seconds)
        garbage = sorted(filter(layout.is_generated_name, objects.keys() - kept_names))
        has_only_manifests = all(name.startswith(layout.MANIFEST_DIRECTORY) for name in garbage)
        if has_only_manifests and len(garbage) < _MIN_GARBAGE_MANIFESTS:
            garbage = []
        oldest_number = retained[0].number if garbage else latest.oldest_number
        if garbage:
            file = parquet.write_table(root, "garbage", pa.table({"name": garbage}))
            marks.append(GarbageMark(file=file, marked_time=datetime.fromtimestamp(now, UTC)))
        with suppress(CommitConflictError):
            snapshot = _commit_marks(base, tuple(marks), oldest_number)
            size = sum(objects[name].size for name in garbage)
            number = snapshot.manifest.number
            return snapshot, CleanupReport(len(garbage), size, deleted_count, oldest_number, number)


def _commit_marks(base: Snapshot, marks: tuple[GarbageMark, ...], oldest_number: int) -> Snapshot:
    if marks == base.manifest.marks:
        return base
    manifest = base.manifest.replace(marks=marks, oldest_number=oldest_number)
    return Transaction(base, "gc", lambda latest: manifest, [SAME_SNAPSHOT]).commit()


def _select_retained_manifests(
    repository: Repository, latest: Manifest, cutoff_time: float
) -> list[Manifest]:
    manifests = [m for m in repository.read_history() if m.number < latest.number] + [latest]
    for index, (_, successor) in enumerate(pairwise(manifests)):
        if successor.created and successor.created.timestamp() > cutoff_time:
            return manifests[index:]
    return [latest]


def _list_referenced_names(root: Location, manifests: list[Manifest]) -> set[str]:
    names = {layout.format_manifest_name(manifest.number) for manifest in manifests}
    names |= {file.name for manifest in manifests for file in manifest.list_files()}
    for file in {file.name: file for manifest in manifests for file in manifest.row_files}.values():
        try:
            groups = parquet.read_table(root, file, ["maps"])["maps"].unique().drop_null()
        except CorruptDataError:
            if any(file.name == live_file.name for live_file in manifests[-1].row_files):
                raise
            continue  # Only older snapshots reference it, and they are already unreadable.
        names.update(
            name for group in groups.to_pylist() for name in maps.list_group_objects(group)
        )
    return names


def _list_recent_names(objects: dict[str, FileInfo], now: float, grace_seconds: float) -> set[str]:
    """Return the objects of runs that may still commit. Marking them is safe, but wastes work."""
    pending_names = {
        name
        for name, file in objects.items()
        if name.startswith(f"{layout.PENDING_DIRECTORY}/")
        and now - file.modified_time < _PENDING_GRACE_PERIOD_COUNT * grace_seconds
    }
    # A segment's map groups are named after it.
    map_prefixes = {"maps/" + n.rpartition("/")[2].removesuffix(".parquet") for n in pending_names}
    return pending_names | {
        name
        for name, file in objects.items()
        if now - file.modified_time < grace_seconds or name.partition("-")[0] in map_prefixes
    }


def _sweep_mark(root: Location, mark: GarbageMark) -> int:
    """Delete the objects that `mark` lists and then its file. Return the number of objects."""
    try:
        marked_names = parquet.read_table(root, mark.file)["name"].to_pylist()
    except CorruptDataError:  # It was swept already, or its objects will be marked again.
        marked_names = []
    # Release 0.1.0 also marked other files in the index's directories.
    names = list(filter(layout.is_generated_name, marked_names))
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as thread_pool:
        list(thread_pool.map(lambda name: (root / name).delete(), names))
    for group in maps.find_groups(names) if root.is_local else ():
        for directory, _, _ in os.walk((root / group).path, topdown=False):
            with suppress(OSError):  # It is not empty.
                os.rmdir(directory)
    (root / mark.file.name).delete()
    return len(names)
