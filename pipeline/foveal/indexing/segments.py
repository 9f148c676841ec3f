"""Segments: the rows that one extraction task wrote under `pending/`.

A manifest references only merged copies of segments. Those that an interrupted run leaves behind
are reused by the next run.
"""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from foveal.errors import CommitConflictError, CorruptDataError
from foveal.execution.executor import Executor
from foveal.io.filesystems.base import MAX_CONCURRENT_REQUESTS
from foveal.io.location import Location
from foveal.maintenance import integrity
from foveal.storage import parquet
from foveal.storage.layout import PENDING_DIRECTORY
from foveal.storage.manifest import Manifest, RowsFile, StoredFile
from foveal.storage.row_files import RowSlice, group_slices_into_files, merge_slices
from foveal.storage.rows import match_fingerprints
from foveal.storage.snapshot import Snapshot

_MAX_CONCURRENT_READS = 8


def get_segment_directory(manifest: Manifest) -> str:
    """Return a directory that two runs share exactly if each can use the other's rows."""
    key = f"{manifest.compute_descriptor_hash()} {manifest.source.url}"
    return f"{PENDING_DIRECTORY}/{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def find_reusable_segments(draft: Snapshot, files: pa.Table) -> tuple[list[RowSlice], pa.Table]:
    """Return the rows that earlier runs extracted for the listed `files`, and the other files."""
    directory = get_segment_directory(draft.manifest)
    if not (draft.root / directory).list_names():
        return [], files
    usable_names = draft.repository.list_usable_names(draft.manifest)
    segments = [
        StoredFile(name=name, size=file.size)
        for name, file in sorted(draft.repository.list_objects().items())
        if name in usable_names and name.startswith(directory) and name.endswith(".parquet")
    ]

    def read_fingerprints(segment_number: int) -> pa.Table | None:
        with suppress(CorruptDataError):
            columns = ["file", "size", "stamp", "maps"]
            table = parquet.read_table(draft.root, segments[segment_number], columns)
            if usable_names.issuperset(table["maps"].unique().to_pylist()):
                table = table.drop_columns("maps").append_column("row", [np.arange(len(table))])
                return table.append_column("segment", pa.repeat(segment_number, len(table)))
        return None

    with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as thread_pool:
        tables = list(filter(None, thread_pool.map(read_fingerprints, range(len(segments)))))
    if not tables:
        return [], files
    stored = pa.concat_tables(tables)
    file_indices, match_mask = match_fingerprints(stored, files)
    segment_numbers, row_numbers = stored["segment"].to_numpy(), stored["row"].to_numpy()
    # A file that is in several segments is read from the first.
    chosen_segments = np.full(len(files), len(segments))
    np.minimum.at(chosen_segments, file_indices[match_mask], segment_numbers[match_mask])
    reused_mask = match_mask & (chosen_segments[file_indices] == segment_numbers)
    numbers, starts = np.unique(segment_numbers[reused_mask], return_index=True)
    rows_by_segment = zip(numbers, np.split(row_numbers[reused_mask], starts[1:]), strict=False)
    slices = [RowSlice(segments[number], rows) for number, rows in rows_by_segment]
    return slices, files.filter(chosen_segments == len(segments))


def merge_segments(
    executor: Executor, draft: Snapshot, segments: Sequence[RowSlice]
) -> list[RowsFile]:
    """Copy `segments` into rows files, and add the attached blocks."""
    attached_names = [block.name for block in draft.recipe.attached_blocks]
    merge = partial(merge_slices, draft.make_draft(row_files=()), attached_names)
    try:
        return executor.map(merge, group_slices_into_files(segments))
    except CorruptDataError as error:
        # The next attempt extracts the files of the missing and corrupt segments again.
        delete_segments(
            draft.root, [s for s in segments if not integrity.is_valid_object(draft.root, s.file)]
        )
        raise CommitConflictError(str(error)) from error


def delete_segments(root: Location, segments: Sequence[RowSlice]) -> None:
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as thread_pool:
        list(thread_pool.map(lambda segment: (root / segment.file.name).delete(), segments))
