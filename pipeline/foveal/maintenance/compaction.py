"""Compaction: merging small rows files, and rewriting those with many deleted rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from foveal import storage
from foveal.execution.context import ExecutionContext
from foveal.io.location import Location
from foveal.recipes.recipe import Recipe
from foveal.storage import maps, row_files, rows
from foveal.storage.manifest import RowsFile
from foveal.storage.row_files import RowSlice
from foveal.storage.snapshot import Snapshot
from foveal.storage.transaction import SAME_RECIPE, SAME_ROWS, Transaction

_MAX_DELETED_FRACTION = 0.05
_MIN_MAPS_PER_GROUP = maps.MAPS_PER_GROUP // 4


@dataclass(frozen=True)
class CompactReport:
    """The result of `Index.compact`. Its field names are JSON keys."""

    #: The snapshot number after compaction.
    snapshot: int
    #: The numbers of rows files before and after.
    files_before: int
    files_after: int


def compact_snapshot(execution: ExecutionContext, base: Snapshot) -> tuple[Snapshot, CompactReport]:
    """Compact `base`. Return the resulting snapshot, which is `base` if nothing changed."""
    snapshot, all_files = base, base.manifest.row_files
    if old_files := _select_files(all_files):
        base.repository.validate_writable()
        seconds = sum(file.live_count for file in old_files) * row_files.SECONDS_PER_ROW
        groups = row_files.group_slices_into_files(row_files.list_live_slices(base, old_files))
        task = partial(rewrite_slices, base.root, base.recipe)
        new_files = execution.get_executor(seconds, base.root).map(task, groups)
        kept_files = [file for file in all_files if file not in old_files]
        has_deletions = any(file.deleted_count for file in kept_files)
        changes = {
            "row_files": (*kept_files, *new_files),
            "deletions": base.manifest.deletions if has_deletions else None,
        }
        snapshot = Transaction(
            base, "compact", lambda latest: latest.replace(**changes), [SAME_ROWS, SAME_RECIPE]
        ).commit()
    manifest = snapshot.manifest
    return snapshot, CompactReport(manifest.number, len(all_files), len(manifest.row_files))


def _select_files(files: tuple[RowsFile, ...]) -> list[RowsFile]:
    sparse_files = {f for f in files if f.deleted_count > _MAX_DELETED_FRACTION * f.row_count}
    small_files = {f for f in files if f.live_count < row_files.MAX_ROWS_PER_FILE // 2}
    selected = sparse_files | small_files
    # Rewriting one small file alone would gain nothing.
    return [file for file in files if file in (selected if len(selected) > 1 else sparse_files)]


def rewrite_slices(root: Location, recipe: Recipe, slices: list[RowSlice]) -> RowsFile:
    """Merge `slices` into one rows file, and copy the maps of small or mostly unused groups."""
    addresses = pa.concat_tables(row_files.scan_slices(root, slices, ["maps", "map_row"]))
    usage = (
        addresses.drop_null().group_by("maps").aggregate([("map_row", "count"), ("map_row", "max")])
    )
    sparse_groups = {
        group["maps"]
        for group in usage.to_pylist()
        if group["map_row_count"] < max(_MIN_MAPS_PER_GROUP, group["map_row_max"] / 2)
    }
    map_writer = maps.MapWriter(root)

    def rewrite_tables() -> Iterator[pa.Table]:
        for table in row_files.scan_slices(root, slices, rows.make_schema(recipe.blocks).names):
            yield _copy_maps(root, table, sparse_groups, map_writer)
        map_writer.flush()

    return row_files.write_rows_file(root, recipe, rewrite_tables())


def _copy_maps(
    root: Location, table: pa.Table, groups: set[str], map_writer: maps.MapWriter
) -> pa.Table:
    """Copy the maps that `table` has in `groups`, and return it with their new addresses."""
    group_names, map_rows = table["maps"].to_pylist(), table["map_row"].to_pylist()
    for group in sorted(groups.intersection(group_names)):
        row_indices = pc.indices_nonzero(pc.equal(table["maps"], group)).to_pylist()
        old_rows = [map_rows[index] for index in row_indices]
        layers = [storage.zarr_groups.read_maps(root / group / n, old_rows) for n in maps.LAYERS]
        for index, saliency, mask in zip(row_indices, *layers, strict=True):
            group_names[index], map_rows[index] = map_writer.add_maps(saliency, mask)
    table = table.drop_columns(["maps", "map_row"])
    return table.append_column("maps", [group_names]).append_column("map_row", [map_rows])
