"""Exact neighbors of all items, computed as a reduction over pairs of tiles.

Each tile has a `TopKState` for its items in the role of queries. The state starts as the result of
comparing the tile with itself. Each pair of tiles is then compared once, and the result is merged
into the states of both. `foveal.distances.top_k` explains why one pass is sufficient.

The tiles form a ring, and tile i is paired with tile (i + offset) mod tile count. Pairs are
submitted in rounds of one or more offsets. Each round prunes with the thresholds that the previous
rounds reached, and a checkpoint can be saved after any round.
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil, comb

import numpy as np
import pyarrow as pa

from foveal.distances import top_k
from foveal.distances.kernels import Panels
from foveal.distances.top_k import PruningThresholds, TopKAccumulator, TopKState
from foveal.errors import InvalidInputError
from foveal.execution.context import ExecutionContext
from foveal.execution.executor import Executor, Future, Stage
from foveal.execution.results import collect_tables
from foveal.io.outputs import Output
from foveal.neighbors import linear_scan
from foveal.neighbors.checkpoints import CheckpointStore, ReductionState
from foveal.neighbors.job import NeighborsJob
from foveal.recipes.block import Block
from foveal.storage.rows import match_fingerprints
from foveal.storage.snapshot import Positions, Snapshot
from foveal.storage.tiles import load_panels

_CHECKPOINT_INTERVAL_SECONDS = 300.0
# A round has at least this many pairs of tiles for each worker slot.
_MIN_PAIRS_PER_SLOT = 4


def find_neighbors(
    context: ExecutionContext,
    query_snapshot: Snapshot,
    snapshot: Snapshot,
    blocks: Sequence[Block],
    k: int,
    since: int | None,
    output: Output | None,
) -> pa.Table | int:
    """Find the exact `k` nearest items of `snapshot` for the items of `query_snapshot`.

    Parameters
    ----------
    context : ExecutionContext
    query_snapshot, snapshot : Snapshot
        If they are the same object, a query is not returned as a neighbor of itself.
    blocks : sequence of Block
        The blocks to compare, with positive weights.
    k : int
        At least 1. It is reduced to the number of available items.
    since : int or None
        If given, the queries are only the items added or changed after this snapshot number.
    output : Output or None

    Returns
    -------
    pyarrow.Table or int
        The columns `query_id`, `neighbor_id`, `rank` and `distance`; with `output`, the row count.
    """
    names = tuple(block.name for block in blocks)
    query_hash = query_snapshot.manifest.compute_descriptor_hash(names)
    if query_hash != snapshot.manifest.compute_descriptor_hash(names):
        raise InvalidInputError(
            f"{query_snapshot.root} and {snapshot.root} differ in recipe or vocabulary; "
            f"index the queries with `like={snapshot.root}`"
        )
    if query_snapshot is snapshot:
        job = NeighborsJob(snapshot, tuple(blocks), min(k, len(snapshot) - 1))
    else:
        job = NeighborsJob(snapshot, tuple(blocks), min(k, len(snapshot)), query_snapshot)
    positions = _select_queries(query_snapshot, since)
    job.validate_result_size(len(positions), output)
    if query_snapshot is snapshot and since is None:
        return find_all_neighbors(context, job, output)
    return linear_scan.find_query_neighbors(context, job, positions, output)


def _select_queries(snapshot: Snapshot, since: int | None) -> Positions:
    """Return the positions of the items added or changed after snapshot `since`, or of all."""
    if since is None:
        return range(len(snapshot))
    earlier = Snapshot.from_location(snapshot.root, since)
    if earlier.manifest.compute_descriptor_hash() != snapshot.manifest.compute_descriptor_hash():
        return range(len(snapshot))
    # `match_fingerprints` joins on `file`, but the shots of one file must match individually.
    current_rows, earlier_rows = (
        version.read_columns(["id", "size", "stamp"]).rename_columns({"id": "file"})
        for version in (snapshot, earlier)
    )
    _, unchanged_mask = match_fingerprints(current_rows, earlier_rows)
    return np.flatnonzero(~unchanged_mask)


def find_all_neighbors(
    context: ExecutionContext, job: NeighborsJob, output: Output | None
) -> pa.Table | int:
    """Return the neighbors of every item of `job`, or write them and return the row count."""
    if job.k < 1 or not job.capacity:
        return linear_scan.find_query_neighbors(context, job, range(len(job.snapshot)), output)
    executor = linear_scan.select_executor(context, job, len(job.snapshot) ** 2 // 2)
    checkpoints = CheckpointStore(executor, job)
    reduction = checkpoints.load() or _start_reduction(executor, job)
    tiles, states = reduction.tiles, reduction.states
    # Each completed offset has contributed one pair per tile.
    pair_count = max(0, comb(len(tiles), 2) - (reduction.next_offset - 1) * len(tiles))
    stage = Stage("Comparing", "pairs of tiles", [1] * pair_count)
    executor.wait(_submit_rounds(executor, job, reduction, checkpoints), stage)
    # Each future is removed from `states`, so that its memory is released once it has been used.
    tables = (executor.submit(partial(_finalize_tile, job, tile), states.pop(0)) for tile in tiles)
    result = collect_tables(executor, tables, job.schema, output)
    checkpoints.delete()
    return result


def iterate_rounds(
    tile_count: int, slot_count: int, first_offset: int = 1
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Yield, for each round, the first offset of the next round and this round's pairs of tiles.

    From a `first_offset` of 1, the rounds contain each unordered pair of distinct tiles once.
    """
    offsets_per_round = ceil(_MIN_PAIRS_PER_SLOT * slot_count / tile_count)
    end_offset = tile_count // 2 + 1
    for start in range(first_offset, end_offset, offsets_per_round):
        pairs = []
        for offset in range(start, min(start + offsets_per_round, end_offset)):
            # At half the ring's length, the second half of the pairs would repeat the first.
            pair_count = offset if 2 * offset == tile_count else tile_count
            pairs += [(left, (left + offset) % tile_count) for left in range(pair_count)]
        yield start + offsets_per_round, pairs


def _start_reduction(executor: Executor, job: NeighborsJob) -> ReductionState:
    """Divide the items into tiles, and submit the comparison of each tile with itself."""
    # With twice as many tiles as slots, the pairs of each round are evenly distributed.
    min_tile_count = 2 * executor.slot_count if executor.slot_count > 1 else 1
    tile_length = min(job.max_query_count, ceil(len(job.snapshot) / min_tile_count))
    tiles = job.snapshot.split_into_tiles(tile_length)
    sample = linear_scan.submit_sample(executor, job)
    states = [executor.submit(partial(_compare_within_tile, job, tile), sample) for tile in tiles]
    return ReductionState(tiles, states, next_offset=1)


def _submit_rounds(
    executor: Executor, job: NeighborsJob, reduction: ReductionState, checkpoints: CheckpointStore
) -> Iterator[Future[TopKState]]:
    """Submit each remaining pair of tiles, update `reduction.states`, and yield the last merge.

    The executor advances this generator as tasks finish, which bounds the size of the task graph.
    """
    tiles, states, first_offset = reduction
    last_save_time = time.monotonic()
    for next_offset, pairs in iterate_rounds(len(tiles), executor.slot_count, first_offset):
        thresholds = [executor.submit(TopKState.get_pruning_thresholds, state) for state in states]
        for left, right in pairs:
            compare = partial(_compare_tiles, job, tiles[left], tiles[right])
            updates = executor.submit(compare, thresholds[left], thresholds[right])
            for side, tile_index in enumerate((left, right)):
                merge = partial(_merge_states, job, side)
                states[tile_index] = executor.submit(merge, states[tile_index], updates)
            yield states[right]
        if time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS:
            states[:] = checkpoints.save(ReductionState(tiles, states, next_offset))
            last_save_time = time.monotonic()


def _compare_within_tile(job: NeighborsJob, tile: range, sample: Panels) -> TopKState:
    """Estimate the scales of the items of `tile` from `sample`, and compare them to each other."""
    panels = load_panels(job.snapshot, job.blocks, tile)
    accumulator = linear_scan.make_accumulator(job, panels, sample)
    positions = np.asarray(tile)
    top_k.accumulate_distances(accumulator, panels, positions, panels, tile.start, accumulator)
    return accumulator.to_state()


def _compare_tiles(
    job: NeighborsJob, left: range, right: range, *tile_thresholds: PruningThresholds
) -> tuple[TopKState, TopKState]:
    """Return the updates for the tiles `left` and `right`, given the thresholds of each."""
    queries, items = (load_panels(job.snapshot, job.blocks, tile) for tile in (left, right))
    forward, reverse = (
        TopKAccumulator.from_scales(scales, job.capacity, thresholds)
        for scales, thresholds in tile_thresholds
    )
    top_k.accumulate_distances(forward, queries, np.asarray(left), items, right.start, reverse)
    return forward.to_state(), reverse.to_state()


def _merge_states(
    job: NeighborsJob, side: int, state: TopKState, updates: tuple[TopKState, TopKState]
) -> TopKState:
    """Merge `state` with the update for the left tile (`side` 0) or the right tile (`side` 1)."""
    return TopKAccumulator.from_states([state, updates[side]], job.capacity).to_state()


def _finalize_tile(job: NeighborsJob, tile: range, state: TopKState) -> pa.Table:
    accumulator = TopKAccumulator.from_states([state], job.capacity)
    return linear_scan.finalize_neighbors(job, np.asarray(tile), accumulator)
