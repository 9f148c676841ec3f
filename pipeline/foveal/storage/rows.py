"""The schema of the item table: each item's metadata, its map address and one column per block."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.errors import InvalidInputError
from foveal.recipes.block import Block

METADATA_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("file", pa.string()),
        ("size", pa.int64()),
        ("stamp", pa.int64()),
        ("location", pa.string()),
        ("kind", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("name", pa.string()),
        ("first_frame", pa.int64()),
        ("last_frame", pa.int64()),
        ("keyframe", pa.int64()),
        ("start", pa.float64()),
        ("end", pa.float64()),
        ("maps", pa.string()),
        ("map_row", pa.int32()),
    ]
)
#: The metadata columns that users see. `uri` is computed from `location` and `file`.
ITEM_COLUMNS = ("id", "uri", *(n for n in METADATA_SCHEMA.names if n not in ("id", "location")))
_MIN_JOIN_BATCH_SIZE = 1 << 20


def make_schema(blocks: Iterable[Block]) -> pa.Schema:
    """Return the schema of a rows file with `blocks`, or raise if a block's name is reserved."""
    columns = [(block.name, _make_vector_type(block.size)) for block in blocks]
    for name, _ in columns:
        if name in (*METADATA_SCHEMA.names, "uri"):
            raise InvalidInputError(f"block name {name!r} is that of a metadata column; rename it")
    return pa.schema([*METADATA_SCHEMA, *columns])


def convert_to_column(vectors: np.ndarray) -> pa.Array:
    """Convert an (n, size) float32 array to a column of fixed-size lists."""
    vector_type = _make_vector_type(vectors.shape[1])
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), type=vector_type)


def convert_to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """Convert a column of fixed-size lists to an (n, size) array. One chunk is not copied."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return array.flatten().to_numpy().reshape(len(array), array.type.list_size)


def match_fingerprints(stored: pa.Table, listed: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Join two tables of `file`, `size` and `stamp` on `file`.

    Returns
    -------
    listed_indices
        For each stored row, the index of its file in `listed`, or -1.
    unchanged_mask
        For each stored row, whether its file is listed with the same fingerprint.
    """
    listed_indices = np.full(len(stored), -1)
    if not (len(stored) and len(listed)):
        return listed_indices, listed_indices >= 0
    # A hash table of every name would use more memory than both tables together.
    batch_size = max(_MIN_JOIN_BATCH_SIZE, len(listed) // 4 + 1)
    for start in range(0, len(listed), batch_size):
        matches = pc.index_in(stored["file"], listed["file"][start : start + batch_size])
        offsets, match_mask = matches.fill_null(0).to_numpy(), matches.is_valid().to_numpy()
        np.copyto(listed_indices, start + offsets, where=match_mask)
    unchanged_mask = listed_indices >= 0
    for column in ("size", "stamp"):
        unchanged_mask &= stored[column].to_numpy() == listed[column].to_numpy()[listed_indices]
    return listed_indices, unchanged_mask


def _make_vector_type(size: int) -> pa.DataType:
    return pa.list_(pa.field("element", pa.float32(), nullable=False), size)
