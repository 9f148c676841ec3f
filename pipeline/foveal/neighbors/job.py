"""The definition of a neighbors job, and the steps that the exact and approximate jobs share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from foveal.distances.fusion import select_top_k_with_ties
from foveal.distances.kernels import Panels
from foveal.distances.sampling import STATISTICS_SAMPLE_SIZE, sample_positions
from foveal.errors import InvalidInputError
from foveal.execution.executor import Executor, Future
from foveal.execution.results import validate_result_fits
from foveal.io.outputs import Output
from foveal.recipes.block import Block
from foveal.storage.snapshot import Positions, Snapshot
from foveal.storage.tiles import compute_tile_length, rank_matches

_SCHEMA = pa.schema(
    {"query_id": "string", "neighbor_id": "string", "rank": "int32", "distance": "float32"}
)
_MAX_RESULT_ROWS = 10**11
# For a larger k, maintaining candidates costs more than a second pass over the items.
_MAX_SINGLE_PASS_K = 128
_MAX_CANDIDATES_PER_TASK = 800_000


@dataclass(frozen=True)
class NeighborsJob:
    """A search for each query's `k` nearest items of `snapshot`, by the fused distance."""

    snapshot: Snapshot
    blocks: tuple[Block, ...]
    k: int
    #: The index that holds the queries, if it is not `snapshot`.
    external_queries: Snapshot | None = None
    #: Whether the result has the column `approximate`, which is true in every row.
    has_approximate_column: bool = False

    @property
    def query_snapshot(self) -> Snapshot:
        """The snapshot to which query positions refer."""
        return self.snapshot if self.external_queries is None else self.external_queries

    @property
    def schema(self) -> pa.Schema:
        """The schema of the result."""
        if self.has_approximate_column:
            return _SCHEMA.append(pa.field("approximate", pa.bool_()))
        return _SCHEMA

    @property
    def tiles(self) -> list[range]:
        """All item ordinals (positions) of `snapshot`, in ranges that a task can load at a time."""
        return self.snapshot.split_into_tiles(compute_tile_length(self.blocks))

    @property
    def capacity(self) -> int:
        """The number of candidates per query in the one-pass top-k, or 0 if `k` is too large."""
        return max(32, min(4 * self.k, self.k + 96)) if self.k <= _MAX_SINGLE_PASS_K else 0

    @property
    def max_query_count(self) -> int:
        """The number of queries whose blocks and candidates fit in one exact task."""
        candidate_limit = _MAX_CANDIDATES_PER_TASK // (self.capacity or self.k)
        return max(1, min(compute_tile_length(self.blocks), candidate_limit))

    def validate_result_size(self, query_count: int, output: Output | None) -> None:
        """Raise InvalidInputError if the result for `query_count` queries would be too large."""
        row_count = query_count * self.k
        if row_count > _MAX_RESULT_ROWS:
            raise InvalidInputError(
                f"{query_count:,} queries with {self.k:,} neighbors each exceed the limit of "
                f"{_MAX_RESULT_ROWS:,} rows; lower `k=`"
            )
        validate_result_fits(row_count, output)

    def read_blocks(self, positions: Positions) -> list[np.ndarray]:
        """Return an (items, size) array per block for the items at `positions`."""
        return self.snapshot.read_blocks([block.name for block in self.blocks], positions)

    def submit_reads(self, executor: Executor, positions: np.ndarray) -> list[Future]:
        """Submit one `read_blocks` task per tile, for its part of the ascending `positions`."""
        boundaries = np.searchsorted(positions, [tile.start for tile in self.tiles[1:]])
        partitions = np.split(positions, boundaries)
        return [executor.submit(partial(self.read_blocks, partition)) for partition in partitions]

    def pack_blocks(self, blocks: Sequence[np.ndarray], row_indices: np.ndarray | slice) -> Panels:
        """Return the rows `row_indices` of `blocks` as panels."""
        metrics = [block.distance for block in self.blocks]
        return Panels.from_blocks([block[row_indices] for block in blocks], metrics)

    def pack_statistics_sample(self, *partitions: list[np.ndarray]) -> Panels:
        """Return up to `STATISTICS_SAMPLE_SIZE` of the items that `submit_reads` read."""
        blocks = concatenate_blocks(partitions)
        return self.pack_blocks(blocks, sample_positions(len(blocks[0]), STATISTICS_SAMPLE_SIZE))

    def select_matches(self, candidates: np.ndarray, fused: np.ndarray) -> pa.Table:
        """Return each query's `k` nearest candidates, and ties, as `query`, `distance` and `id`.

        Both arrays are (queries, candidates): the positions, and their fused distances.
        """
        rows, columns = select_top_k_with_ties(fused, self.k)
        positions, inverse = np.unique(candidates[rows, columns], return_inverse=True)
        ids = self.snapshot.read_columns(["id"], positions)["id"].take(inverse)
        return pa.table([rows, fused[rows, columns], ids], ["query", "distance", "id"])

    def make_result_table(self, matches: pa.Table, query_positions: Positions) -> pa.Table:
        """Convert `matches`, whose `query` is an index into `query_positions`, to `schema`."""
        ranked = rank_matches(matches, self.k)
        query_ids = self.query_snapshot.read_columns(["id"], query_positions)["id"]
        columns = [query_ids.take(ranked["query"]), *ranked.select(["id", "rank", "distance"])]
        if self.has_approximate_column:
            columns.append(pa.repeat(True, len(ranked)))
        return pa.table(columns, schema=self.schema)


def concatenate_blocks(partitions: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Concatenate the first arrays of all `partitions`, then the second arrays, and so on."""
    return [np.concatenate(arrays) for arrays in zip(*partitions, strict=True)]
