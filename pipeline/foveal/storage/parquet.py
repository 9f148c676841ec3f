"""The Parquet files of an index. Each is written once, under a unique name, with checksums."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foveal.errors import CorruptDataError, NotFoundError, StorageError
from foveal.io.location import Location
from foveal.io.prefetch import ErrorTrackingReader
from foveal.io.table_writer import open_parquet_writer
from foveal.storage.layout import make_unique_name
from foveal.storage.manifest import StoredFile

ROW_GROUP_SIZE = 8192
_SINGLE_TABLE_ROW_GROUP_SIZE = 1 << 20


def write_table(root: Location, directory: str, table: pa.Table) -> StoredFile:
    """Write `table` under a unique name in `directory` of the index at `root`."""
    name = make_unique_name(directory)
    return write_tables(root, name, table.schema, [table], _SINGLE_TABLE_ROW_GROUP_SIZE)


def write_tables(
    root: Location,
    name: str,
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    row_group_size: int = ROW_GROUP_SIZE,
) -> StoredFile:
    """Write a stream of tables as one file, holding one row group in memory at a time."""
    dictionary_columns = [column for column in schema.names if column in ("kind", "maps")]
    with (root / name).open_writer() as file:
        with open_parquet_writer(file, schema, dictionary_columns, page_checksums=True) as writer:
            buffered_rows = schema.empty_table()
            for table in tables:
                buffered_rows = pa.concat_tables([buffered_rows, table])
                if row_count := len(buffered_rows) // row_group_size * row_group_size:
                    writer.write_table(buffered_rows[:row_count], row_group_size)
                    buffered_rows = buffered_rows[row_count:]
            if len(buffered_rows):
                writer.write_table(buffered_rows, row_group_size)
        size = file.tell()
    return StoredFile(name=name, size=size)


@contextmanager
def open_file(root: Location, file: StoredFile) -> Iterator[pq.ParquetFile]:
    """Open a stored file. Invalid content raises CorruptDataError; a failed read does not."""
    location = root / file.name
    reader = None
    try:
        with location.open_reader(file.size, read_ahead=False) as raw_file:
            reader = ErrorTrackingReader(raw_file, location)
            yield pq.ParquetFile(
                reader, pre_buffer=not location.is_local, page_checksum_verification=True
            )
    except (NotFoundError, OSError, ValueError, pa.ArrowException) as error:
        cause = reader.error if reader and reader.error else error
        if isinstance(cause, MemoryError | StorageError) and not isinstance(cause, NotFoundError):
            raise cause from None
        raise make_corruption_error(location, isinstance(cause, NotFoundError)) from error


def make_corruption_error(location: Location, is_missing: bool) -> CorruptDataError:
    problem = "is missing: the snapshot has expired or is corrupt" if is_missing else "is corrupt"
    return CorruptDataError(f"{location} {problem}; run `foveal verify`, then index to repair it")


def read_table(root: Location, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
    with open_file(root, file) as parquet_file:
        return parquet_file.read(columns, use_threads=False)


def scan_rows(
    root: Location, file: StoredFile, columns: Sequence[str] | None, row_numbers: np.ndarray
) -> Iterator[pa.Table]:
    """Yield the rows with the ascending `row_numbers`, reading only their row groups."""
    with open_file(root, file) as parquet_file:
        start = 0
        for group in range(parquet_file.num_row_groups):
            end = start + parquet_file.metadata.row_group(group).num_rows
            offsets = row_numbers[slice(*np.searchsorted(row_numbers, [start, end]))] - start
            if len(offsets):
                table = parquet_file.read_row_group(group, columns, use_threads=False)
                # A slice keeps the whole row group in memory, so `take` copies small ranges.
                is_contiguous = offsets[-1] - offsets[0] + 1 == len(offsets)
                if is_contiguous and len(offsets) > len(table) // 2:
                    yield table.slice(offsets[0], len(offsets))
                else:
                    yield table.take(offsets)
            start = end


def write_arrays(
    root: Location, directory: str, arrays: Mapping[str, np.ndarray], settings: object = None
) -> StoredFile:
    """Store named arrays as one row of flat lists, with their shapes and `settings` as JSON."""
    columns = {
        name: pa.LargeListArray.from_arrays([0, array.size], array.ravel())
        for name, array in arrays.items()
    }
    shapes = {name: array.shape for name, array in arrays.items()}
    metadata = {"shapes": json.dumps(shapes), "settings": json.dumps(settings)}
    return write_table(root, directory, pa.table(columns, metadata=metadata))


def read_arrays(root: Location, file: StoredFile) -> tuple[dict[str, np.ndarray], Any]:
    """Return the arrays and the settings that `write_arrays` stored."""
    table = read_table(root, file)
    shapes = json.loads(table.schema.metadata[b"shapes"])
    arrays = {
        name: np.array(table[name].chunk(0).flatten()).reshape(shape)
        for name, shape in shapes.items()
    }
    return arrays, json.loads(table.schema.metadata[b"settings"])


def hash_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 digest of the names, types, shapes and values of `arrays`."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
