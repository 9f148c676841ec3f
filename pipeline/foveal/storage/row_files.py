"""Writing of rows files (the Parquet files of the item table) and deletion lists."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from foveal.io.location import Location
from foveal.recipes.recipe import Recipe
from foveal.storage import parquet, rows
from foveal.storage.attached_vectors import join_attached_vectors
from foveal.storage.layout import make_unique_name
from foveal.storage.manifest import RowsFile, StoredFile
from foveal.storage.snapshot import Snapshot

MAX_ROWS_PER_FILE = 65_536
#: The estimated CPU time to read or copy one row with its maps.
SECONDS_PER_ROW = 4e-5


class RowSlice(NamedTuple):
    """Selected rows of one Parquet file, in ascending order."""

    file: StoredFile
    row_numbers: range | np.ndarray


def list_live_slices(snapshot: Snapshot, files: Sequence[RowsFile]) -> list[RowSlice]:
    """Return the rows of `files` that are not deleted."""
    return [
        RowSlice(
            file, snapshot.list_live_rows(file) if file.deleted_count else range(file.row_count)
        )
        for file in files
    ]


def group_slices_into_files(slices: Sequence[RowSlice]) -> list[list[RowSlice]]:
    """Split and group `slices` so that each group fills one rows file."""
    groups: list[list[RowSlice]] = []
    free_row_count = 0
    for file, row_numbers in slices:
        while len(row_numbers):
            if not free_row_count:
                groups.append([])
                free_row_count = MAX_ROWS_PER_FILE
            groups[-1].append(RowSlice(file, row_numbers[:free_row_count]))
            row_numbers = row_numbers[free_row_count:]
            free_row_count -= len(groups[-1][-1].row_numbers)
    return groups


def scan_slices(
    root: Location, slices: Sequence[RowSlice], columns: Sequence[str]
) -> Iterator[pa.Table]:
    for file, row_numbers in slices:
        yield from parquet.scan_rows(root, file, columns, np.asarray(row_numbers))


def merge_slices(draft: Snapshot, joined_names: Sequence[str], slices: list[RowSlice]) -> RowsFile:
    """Copy `slices` into one rows file of `draft`, adding the attached blocks `joined_names`."""
    schema = rows.make_schema(draft.recipe.blocks)
    tables = scan_slices(draft.root, slices, [n for n in schema.names if n not in joined_names])
    for block in draft.recipe.attached_blocks:
        if block.name in joined_names:
            ids = pa.concat_tables(scan_slices(draft.root, slices, ["id"]))["id"]
            tables = join_attached_vectors(tables, draft, block, ids)
    return write_rows_file(draft.root, draft.recipe, tables)


def write_rows_file(root: Location, recipe: Recipe, tables: Iterable[pa.Table]) -> RowsFile:
    """Write `tables`, which have the columns of `recipe` in any order, as one rows file."""
    schema, row_counts = rows.make_schema(recipe.blocks), []

    def cast_tables() -> Iterator[pa.Table]:
        for table in tables:
            row_counts.append(len(table))
            yield table.select(schema.names).cast(schema)

    file = parquet.write_tables(root, make_unique_name("rows"), schema, cast_tables())
    return RowsFile(name=file.name, size=file.size, row_count=sum(row_counts))


def write_deletions(snapshot: Snapshot, positions: np.ndarray) -> Snapshot:
    """Delete the items at `positions` by writing a deletion list. Return the resulting draft."""
    if not len(positions):
        return snapshot
    deleted_rows = dict(snapshot.deleted_rows_by_file)
    for file, row_numbers in snapshot.group_positions_by_file(positions):
        deleted_rows[file.name] = np.union1d(deleted_rows.get(file.name, row_numbers), row_numbers)
    files = [
        file.replace(deleted_count=len(deleted_rows.get(file.name, ())))
        for file in snapshot.manifest.row_files
    ]
    live_files = tuple(file for file in files if file.live_count)
    tables = [
        pa.table({"file": pa.repeat(file.name, file.deleted_count), "row": deleted_rows[file.name]})
        for file in live_files
        if file.deleted_count
    ]
    deletions = None
    if tables:
        deletions = parquet.write_table(snapshot.root, "deletions", pa.concat_tables(tables))
    return snapshot.make_draft(row_files=live_files, deletions=deletions)
