"""User-supplied vectors, read from a Parquet file with an `id` column and a list column."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from foveal.errors import InvalidInputError, make_unknown_name_error
from foveal.io.location import Location
from foveal.io.prefetch import open_stream
from foveal.recipes.block import AttachedBlock, Block
from foveal.storage import rows
from foveal.storage.snapshot import Snapshot

_LIST_TYPES = pa.ListType, pa.LargeListType, pa.FixedSizeListType
# Above these values, the float32 arithmetic of the distances would overflow.
_MAX_VECTOR_MAGNITUDE, _MAX_HISTOGRAM_BIN = 1e15, 1e9
_READ_BATCH_SIZE = 4096


@contextmanager
def open_user_parquet(location: Location) -> Iterator[pq.ParquetFile]:
    """Open a user's Parquet file of any size. Invalid content raises InvalidInputError."""
    try:
        with open_stream(location) as stream:
            yield pq.ParquetFile(stream, pre_buffer=False)  # Pre-buffering retains all data.
    except (pa.ArrowException, KeyError) as error:
        raise InvalidInputError(f"{location} is not a valid Parquet table: {error}") from error


def make_attached_block(
    table: Location, name: str, column: str | None, distance: str, weight: float
) -> AttachedBlock:
    """Return the block `name` for the vectors in `column` of `table`.

    If `column` is None, it is the only list column, or else the column named `name`.
    """
    with open_user_parquet(table) as file:
        schema = file.schema_arrow
        list_columns = [field.name for field in schema if isinstance(field.type, _LIST_TYPES)]
        if "id" not in schema.names or not list_columns or not file.metadata.num_rows:
            raise InvalidInputError(f"{table} needs rows with an id and a list of numbers")
        column = column or (list_columns[0] if len(list_columns) == 1 else name)
        if column not in list_columns:
            raise make_unknown_name_error(f"`column=` in {table.name}:", column, list_columns)
        first_vector = next(file.iter_batches(1, columns=[column]))[column][0].as_py()
    settings = {
        "name": name,
        "descriptor": "attached",
        "distance": distance,
        "weight": weight,
        "concepts": True,
        "length": len(first_vector or ()),
        "table": table.url,
        "column": column,
        "revision": uuid.uuid4().hex,
    }
    return AttachedBlock.from_mapping(settings, f"block {name}")


def validate_attached_vectors(
    snapshot: Snapshot, block: AttachedBlock, ids: pa.ChunkedArray
) -> None:
    """Raise unless the table of `block` has exactly one valid vector for each of `ids`."""
    for _ in _scan_vectors(snapshot, block, ids):
        pass


def join_attached_vectors(
    tables: Iterator[pa.Table], snapshot: Snapshot, block: AttachedBlock, ids: pa.ChunkedArray
) -> Iterator[pa.Table]:
    """Add the column of `block` to `tables`, whose rows have `ids` in that order."""
    vectors = np.empty((len(ids), block.size), np.float32)
    for id_indices, matrix in _scan_vectors(snapshot, block, ids):
        vectors[id_indices] = matrix
    for table in tables:
        yield table.append_column(block.name, rows.convert_to_column(vectors[: len(table)]))
        vectors = vectors[len(table) :]


def convert_user_vectors(
    lists: pa.Array, ids: pa.Array, block: Block, origin: object
) -> np.ndarray:
    """Convert lists of numbers to an (n, size) float32 array. Errors name `origin` and an id."""

    def reject_rows(invalid_mask: np.ndarray, problem: str) -> None:
        if invalid_mask.any():
            item_id = ids[invalid_mask.argmax()].as_py()
            raise InvalidInputError(
                f"{origin}: the {block.name} vector of {item_id!r} {problem}; correct it"
            )

    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    reject_rows(lengths != block.size, f"does not have {block.size} values")
    values = lists.flatten().cast(pa.float32(), safe=False)
    matrix = values.to_numpy(zero_copy_only=False).reshape(-1, block.size)
    finite_mask = (np.abs(matrix) < _MAX_VECTOR_MAGNITUDE).all(axis=1)
    reject_rows(
        ~finite_mask, f"contains NaN, infinity or a magnitude above {_MAX_VECTOR_MAGNITUDE:g}"
    )
    if block.distance == "chi2":
        out_of_range_mask = ((matrix < 0) | (matrix > _MAX_HISTOGRAM_BIN)).any(axis=1)
        reject_rows(out_of_range_mask, f"is not within 0 to {_MAX_HISTOGRAM_BIN:g}, as chi2 needs")
    return matrix


def _scan_vectors(
    snapshot: Snapshot, block: AttachedBlock, ids: pa.ChunkedArray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of indices into `ids` with their vectors, and validate both."""
    with open_user_parquet(snapshot.resolve_location(Location(block.table))) as file:
        table_ids = file.read(["id"], use_threads=False)["id"].cast(pa.large_string())
        id_indices = pc.index_in(table_ids, ids).fill_null(-1).to_numpy()
        vector_counts = np.bincount(id_indices[id_indices >= 0], minlength=len(ids))
        checks = (vector_counts == 0, "no vector"), (vector_counts > 1, "several vectors")
        for invalid_mask, problem in checks:
            if invalid_mask.any():
                raise InvalidInputError(
                    f"{block.table} has {problem} for {invalid_mask.sum():,} of the items, such as "
                    f"{ids[invalid_mask.argmax()].as_py()!r}; give each item one, or detach the "
                    f"block {block.name}"
                )
        end = 0
        for batch in file.iter_batches(_READ_BATCH_SIZE, columns=[block.column], use_threads=False):
            start, end = end, end + len(batch)
            selected_rows = np.flatnonzero(id_indices[start:end] >= 0)
            lists, list_ids = (
                batch[block.column].take(selected_rows),
                table_ids.take(start + selected_rows),
            )
            matrix = convert_user_vectors(lists, list_ids, block, block.table)
            yield id_indices[start + selected_rows], matrix
