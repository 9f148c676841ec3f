"""Loading of stored items into the layout of the distance kernels, and ranking of their matches."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from foveal.distances.kernels import Panels
from foveal.recipes.block import Block
from foveal.storage import rows
from foveal.storage.snapshot import Positions, Snapshot

_MAX_TILE_BYTES = 96 << 20
_MAX_TILE_LENGTH = 32_768


def compute_item_bytes(blocks: Sequence[Block]) -> int:
    """Return the memory that the float32 `blocks` of one item occupy."""
    return 4 * sum(block.size for block in blocks)


def compute_tile_length(blocks: Sequence[Block]) -> int:
    """Return the maximum number of items whose `blocks` a task loads at a time."""
    return max(1, min(_MAX_TILE_LENGTH, _MAX_TILE_BYTES // compute_item_bytes(blocks)))


def get_block_weights(blocks: Sequence[Block]) -> np.ndarray:
    """Return the retrieval weights of `blocks` as an array."""
    return np.array([block.weight for block in blocks])


def allocate_panels(blocks: Sequence[Block], item_count: int) -> Panels:
    """Return unfilled panels for the `blocks` of `item_count` items."""
    sizes, metrics = [block.size for block in blocks], [block.distance for block in blocks]
    return Panels.from_sizes(item_count, sizes, metrics)


def load_panels(
    snapshot: Snapshot,
    blocks: Sequence[Block],
    positions: Positions,
    output_indices: np.ndarray | None = None,
    output: Panels | None = None,
) -> Panels:
    """Read stored items into panels.

    Parameters
    ----------
    snapshot : Snapshot
    blocks : sequence of Block
        The blocks to read.
    positions : range or ndarray
        The ordinals of the items in `snapshot`, in ascending order.
    output_indices : ndarray, optional
        The item at `positions[i]` becomes item `output_indices[i]` of the panels; by default i.
    output : Panels, optional
        The panels to fill and return. By default, new ones are allocated.
    """
    panels = allocate_panels(blocks, len(positions)) if output is None else output
    output_indices = np.arange(len(positions)) if output_indices is None else output_indices
    for table in snapshot.scan_columns([block.name for block in blocks], positions):
        matrices = [rows.convert_to_matrix(column) for column in table.columns]
        panels.set_items(output_indices[: len(table)], matrices)
        output_indices = output_indices[len(table) :]
    return panels


def rank_matches(matches: pa.Table, k: int) -> pa.Table:
    """Sort `matches` by `query`, `distance` and `id`, and keep the first `k` rows of each query.

    The result has an additional column `rank`, which starts at 1 for each query.
    """
    ordered = matches.sort_by([(column, "ascending") for column in ("query", "distance", "id")])
    query_indices = ordered["query"].to_numpy()
    ranks = np.arange(1, len(ordered) + 1) - np.searchsorted(query_indices, query_indices)
    return ordered.append_column("rank", [ranks.astype(np.int32)]).filter(ranks <= k)
