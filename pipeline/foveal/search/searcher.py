"""Exact search of one snapshot by feature vectors, in the calling process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from math import ceil

import numpy as np
import pyarrow as pa

from foveal.distances.fusion import Fusion, select_top_k_with_ties
from foveal.distances.kernels import PANEL_WIDTH, QUERY_GROUP_SIZE, Panels, compute_block_distances
from foveal.execution.memory import get_available_memory
from foveal.primitives.batching import make_batch_slices
from foveal.recipes.block import Block
from foveal.storage import tiles
from foveal.storage.parquet import ROW_GROUP_SIZE
from foveal.storage.snapshot import Snapshot

_ITEM_COLUMNS = ("id", "uri", "file", "kind", "name", "start", "end")
_LEADING_COLUMNS = ["query", "rank", "id", "distance"]
_MAX_DISTANCES_PER_BATCH = 32 << 20
_MAX_CACHE_MEMORY_FRACTION = 0.5
_MAX_THREADS = 8


class Searcher:
    """Compares query vectors with every item of a snapshot.

    A position is an item's ordinal in the snapshot.

    Parameters
    ----------
    snapshot : Snapshot
    warm : bool
        Whether to cache the items' blocks after the first query, provided that they fit in half of
        the available memory. A snapshot of one tile is always cached.
    process_count : int
        The number of processes that share that memory.
    """

    def __init__(self, snapshot: Snapshot, warm: bool = True, process_count: int = 1) -> None:
        self.snapshot = snapshot
        self._memory_fraction = _MAX_CACHE_MEMORY_FRACTION / process_count if warm else 0
        self._panel_cache: dict[tuple[str, ...], Panels] = {}

    @cached_property
    def items(self) -> pa.Table:
        """The metadata that a search returns, with one row for each position."""
        return self.snapshot.read_columns(_ITEM_COLUMNS).combine_chunks()

    def load_queries(self, blocks: Sequence[Block], positions: np.ndarray) -> Panels:
        """Return the `blocks` of the items at `positions`, which may repeat and be in any order."""
        cached_panels = self._load_cached_panels(blocks)
        if cached_panels is not None:
            return cached_panels.take_items(positions)
        unique_positions, inverse = np.unique(positions, return_inverse=True)
        return tiles.load_panels(self.snapshot, blocks, unique_positions).take_items(inverse)

    def iterate_distances(
        self, blocks: Sequence[Block], queries: Panels
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each batch of `queries` with its (queries, blocks, items) float32 distances."""
        cached_panels, item_count = self._load_cached_panels(blocks), len(self.snapshot)
        batch_size = max(QUERY_GROUP_SIZE, _MAX_DISTANCES_PER_BATCH // (item_count * len(blocks)))

        def fill_tile(batch: slice, output: np.ndarray, tile: range) -> None:
            if cached_panels is None:
                items = tiles.load_panels(self.snapshot, blocks, tile)
            else:
                items = cached_panels.slice_items(tile)
            output[..., tile.start : tile.stop] = compute_block_distances(queries, items, batch)

        for batch in make_batch_slices(queries.item_count, batch_size):
            distances = np.empty((batch.stop - batch.start, len(blocks), item_count), np.float32)
            self._run_for_each_tile(blocks, partial(fill_tile, batch, distances))
            yield batch, distances

    def find_nearest(
        self,
        blocks: Sequence[Block],
        queries: Panels,
        k: int,
        self_positions: np.ndarray | None = None,
        allowed_mask: np.ndarray | None = None,
        explain: bool = False,
    ) -> pa.Table:
        """Find the `k` nearest items to each query by the fused distance.

        Parameters
        ----------
        blocks : sequence of Block
            The blocks of `queries`, with their weights.
        queries : Panels
        k : int
        self_positions : (queries,) ndarray, optional
            The position of each query. A query is not returned as a match of itself.
        allowed_mask : (items,) bool ndarray, optional
            The items that may be returned. μ and σ are computed over all items regardless.
        explain : bool
            Whether to add the column `contributions`, with each block's term of the distance.

        Returns
        -------
        pyarrow.Table
            The columns `query` (an index into `queries`), `rank`, `id`, `distance` and the other
            columns of `items`.
        """
        tables = []
        for batch, distances in self.iterate_distances(blocks, queries):
            fusion = Fusion.from_distances(distances, tiles.get_block_weights(blocks))
            fused = fusion.fuse_distances(distances)
            if self_positions is not None:
                fused[np.arange(len(fused)), self_positions[batch]] = np.inf
            if allowed_mask is not None:
                fused[:, ~allowed_mask] = np.inf
            rows, positions = select_top_k_with_ties(fused, k)
            matches = self.items.take(positions).append_column("distance", [fused[rows, positions]])
            if explain:
                match_distances = distances[rows, :, positions]
                contributions = fusion.select_queries(rows).compute_contributions(match_distances)
                column = pa.StructArray.from_arrays(
                    list(contributions.T), [block.name for block in blocks]
                )
                matches = matches.append_column("contributions", column)
            matches = matches.append_column("query", [batch.start + rows])
            tables.append(tiles.rank_matches(matches, k))
        table = pa.concat_tables(tables)
        return table.select(_LEADING_COLUMNS + table.drop_columns(_LEADING_COLUMNS).column_names)

    def _load_cached_panels(self, blocks: Sequence[Block]) -> Panels | None:
        """Return the `blocks` of all items, loaded on first use, or None if they do not fit."""
        names, item_count = tuple(block.name for block in blocks), len(self.snapshot)
        panels = self._panel_cache.get(names)
        if panels is not None:
            return panels
        if item_count > tiles.compute_tile_length(blocks):
            required_bytes = item_count * tiles.compute_item_bytes(blocks)
            if required_bytes >= self._memory_fraction * get_available_memory():
                return None
        panels = tiles.allocate_panels(blocks, item_count)

        def load_tile(tile: range) -> None:
            tiles.load_panels(self.snapshot, blocks, tile, output=panels.slice_items(tile))

        self._run_for_each_tile(blocks, load_tile)
        # The previous entry is kept too, because searches by id and by image use different blocks
        # if the index has attached vectors.
        self._panel_cache = dict([*self._panel_cache.items()][-1:]) | {names: panels}
        return panels

    def _run_for_each_tile(self, blocks: Sequence[Block], task: Callable[[range], None]) -> None:
        """Call `task` in a thread pool, with tiles that start at multiples of `PANEL_WIDTH`."""
        positions = range(len(self.snapshot))
        max_length = min(tiles.compute_tile_length(blocks), 2 * ROW_GROUP_SIZE)
        batches = make_batch_slices(len(positions), ceil(max_length / PANEL_WIDTH) * PANEL_WIDTH)
        if len(batches) == 1:
            task(positions)
            return
        # Arrow's CPU count respects OMP_NUM_THREADS, which limits a Dask worker to one thread.
        with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as pool:
            list(pool.map(task, [positions[batch] for batch in batches]))
