"""Reading of one snapshot.

An item's *position* is its ordinal in stored order among the items that are not deleted.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.errors import InvalidInputError, make_unknown_name_error
from foveal.io.location import Location, PathLike
from foveal.io.overwrite_policy import ProtectedLocations
from foveal.primitives.batching import split_evenly
from foveal.recipes.recipe import Recipe
from foveal.storage import parquet, rows, vocabularies
from foveal.storage.failures import FAILURE_SCHEMA
from foveal.storage.locations import resolve_location
from foveal.storage.manifest import Manifest, RowsFile, StoredFile
from foveal.storage.repository import Repository

#: Item positions (ordinals in a snapshot) in ascending order.
Positions = range | np.ndarray
_MAX_CONCURRENT_FILES = 8


class ManifestReference(NamedTuple):
    number: int
    commit_id: str


class Snapshot:
    """The items of one manifest.

    A committed snapshot is pickled as a reference to its manifest, so that tasks stay small. A
    draft, whose manifest is not committed, is pickled whole.
    """

    def __init__(
        self, root: Location, manifest: Manifest | ManifestReference, is_draft: bool = False
    ) -> None:
        self.root, self.repository = root, Repository(root)
        self._manifest, self._is_draft = manifest, is_draft

    @classmethod
    def from_location(cls, root: Location, number: int | None = None) -> "Snapshot":
        """Open snapshot `number` of the index at `root`; by default the newest."""
        return cls(root, Repository(root).read_retained_manifest(number))

    def make_draft(self, **changes: object) -> "Snapshot":
        """Return a draft whose manifest has the given fields replaced."""
        return Snapshot(self.root, self.manifest.replace(**changes), is_draft=True)

    def __reduce__(self) -> tuple[type, tuple]:
        manifest = self._manifest
        if not self._is_draft:
            manifest = ManifestReference(manifest.number, manifest.commit_id)
        return Snapshot, (self.root, manifest, self._is_draft)

    def __len__(self) -> int:
        return self.manifest.item_count

    @cached_property
    def manifest(self) -> Manifest:
        # It is read on first use, because the scheduler unpickles tasks but has no credentials.
        if isinstance(self._manifest, Manifest):
            return self._manifest
        return _resolve_reference(self.root, self._manifest)

    @property
    def recipe(self) -> Recipe:
        return self.manifest.recipe

    @property
    def protected_locations(self) -> ProtectedLocations:
        """This index and the files that it reads, which no output may replace."""
        tables = [Location(block.table) for block in self.recipe.attached_blocks]
        return ProtectedLocations((self.root,), (self.manifest.source.location, *tables))

    def resolve_location(self, value: PathLike | Location, is_output: bool = False) -> Location:
        """Parse a path or URL that the user passes to this index, and attach storage options."""
        return resolve_location(value, self.root, self.manifest.source.root, is_output)

    def read_columns(self, columns: Sequence[str], positions: Positions | None = None) -> pa.Table:
        """Read stored columns, or `uri`, for the items at `positions`; by default for all."""
        schema = self.get_schema(columns)
        with ThreadPoolExecutor(1 if self.root.is_local else _MAX_CONCURRENT_FILES) as thread_pool:
            tables_by_file = thread_pool.map(
                lambda row_slice: list(self._scan_file(columns, *row_slice)),
                self.group_positions_by_file(positions),
            )
            tables = [table for file_tables in tables_by_file for table in file_tables]
        return pa.concat_tables(tables) if tables else schema.empty_table()

    def scan_columns(
        self, columns: Sequence[str], positions: Positions | None = None
    ) -> Iterator[pa.Table]:
        """Yield the result of `read_columns` one row group at a time."""
        for file, row_numbers in self.group_positions_by_file(positions):
            yield from self._scan_file(columns, file, row_numbers)

    def get_schema(self, columns: Sequence[str]) -> pa.Schema:
        """Return the schema of `columns`, or raise if one is unknown."""
        schema = rows.make_schema(self.recipe.blocks).append(pa.field("uri", pa.string()))
        for column in set(columns).difference(schema.names):
            raise make_unknown_name_error("column", column, schema.names)
        return pa.schema([schema.field(column) for column in columns])

    def read_blocks(
        self, names: Sequence[str], positions: Positions, output_indices: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Return an (n, size) float32 array for each named block.

        The item at `positions[i]` goes into row `output_indices[i]`; by default into row i.
        """
        sizes = [self.recipe.get_block(name).size for name in names]
        blocks = [np.empty((len(positions), size), np.float32) for size in sizes]
        output_indices = np.arange(len(positions)) if output_indices is None else output_indices
        for table in self.scan_columns(names, positions):
            for block, column in zip(blocks, table.columns, strict=True):
                block[output_indices[: len(table)]] = rows.convert_to_matrix(column)
            output_indices = output_indices[len(table) :]
        return blocks

    def split_into_tiles(self, max_length: int) -> list[range]:
        """Split all positions into the fewest near-equal ranges of at most `max_length`."""
        return split_evenly(len(self), max_length)

    def read_failures(self) -> pa.Table:
        file = self.manifest.failures
        return parquet.read_table(self.root, file) if file else FAILURE_SCHEMA.empty_table()

    def load_vocabulary(self) -> vocabularies.Vocabulary:
        return vocabularies.load_vocabulary(self.root, self.manifest.vocabulary)

    def list_map_groups(self) -> set[str]:
        """Return the names of the Zarr groups that hold the items' maps."""
        columns = (table["maps"].unique().drop_null() for table in self.scan_columns(["maps"]))
        return {group for column in columns for group in column.to_pylist()}

    def list_live_rows(self, file: RowsFile) -> np.ndarray:
        """Return the row numbers in `file` of its items that are not deleted."""
        row_numbers = np.arange(file.row_count)
        if not file.deleted_count:
            return row_numbers
        return np.delete(row_numbers, self.deleted_rows_by_file[file.name])

    @cached_property
    def deleted_rows_by_file(self) -> dict[str, np.ndarray]:
        deletions = self.manifest.deletions
        return _read_deletions(self.root, deletions) if deletions else {}

    def group_positions_by_file(
        self, positions: Positions | None
    ) -> Iterator[tuple[RowsFile, np.ndarray]]:
        """Yield each file that holds some of `positions`, with their row numbers in it."""
        positions = range(len(self)) if positions is None else positions
        if isinstance(positions, range):
            bounds = np.clip(np.array(self._first_positions) - positions.start, 0, len(positions))
        else:
            bounds = np.searchsorted(positions, self._first_positions)
        for file_index in np.flatnonzero(np.diff(bounds)):
            file = self.manifest.row_files[file_index]
            file_positions = positions[bounds[file_index] : bounds[file_index + 1]]
            if isinstance(file_positions, range):
                file_positions = np.arange(file_positions.start, file_positions.stop)
            yield (
                file,
                self.list_live_rows(file)[file_positions - self._first_positions[file_index]],
            )

    @cached_property
    def _first_positions(self) -> list[int]:
        """The position of each file's first item, and then the item count."""
        return [0, *accumulate(file.live_count for file in self.manifest.row_files)]

    def _scan_file(
        self, columns: Sequence[str], file: RowsFile, row_numbers: np.ndarray
    ) -> Iterator[pa.Table]:
        stored_columns = set(columns)
        if "uri" in columns:
            stored_columns = stored_columns - {"uri"} | {"file", "location"}
        for table in parquet.scan_rows(self.root, file, sorted(stored_columns), row_numbers):
            if "uri" in columns:
                paths = pc.binary_join_element_wise(self.manifest.source.url, table["file"], "/")
                table = table.append_column("uri", pc.coalesce(table["location"], paths))
            yield table.select(columns)


@lru_cache(maxsize=4)
def _resolve_reference(root: Location, reference: ManifestReference) -> Manifest:
    manifest = Repository(root).read_manifest(reference.number)
    if manifest.commit_id != reference.commit_id:
        raise InvalidInputError(
            f"a worker sees a different index at {root}; use storage that all workers share"
        )
    return manifest


@lru_cache(maxsize=2)
def _read_deletions(root: Location, deletions: StoredFile) -> dict[str, np.ndarray]:
    table = parquet.read_table(root, deletions)
    grouped = table.group_by("file", use_threads=False).aggregate([("row", "list")])
    return {
        file.as_py(): row_numbers.values.to_numpy()
        for file, row_numbers in zip(grouped["file"], grouped["row_list"], strict=True)
    }
