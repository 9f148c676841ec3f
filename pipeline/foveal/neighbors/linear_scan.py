"""Exact neighbors of selected queries: each task compares some of the queries with all items.

`foveal.distances.top_k` explains the estimated scales, the candidates and their verification. A
position is an item's ordinal in its snapshot.
"""

from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.distances.fusion import Fusion, select_top_k_with_ties
from foveal.distances.kernels import QUERY_GROUP_SIZE, Panels, compute_block_distances
from foveal.distances.top_k import TopKAccumulator, accumulate_distances, estimate_fusion
from foveal.execution.context import ExecutionContext
from foveal.execution.executor import Executor, Future, Stage
from foveal.execution.results import collect_tables, return_or_write
from foveal.io.outputs import Output
from foveal.neighbors.job import NeighborsJob
from foveal.primitives.batching import make_batch_slices
from foveal.progress import format_duration, logger
from foveal.storage.snapshot import Positions
from foveal.storage.tiles import get_block_weights, load_panels, rank_matches

# The number of items from which the scales are estimated.
_SAMPLE_SIZE = 1024
_MAX_DISTANCES_PER_BATCH = 4 << 20
_CPU_SECONDS_PER_PAIR_AND_DIMENSION = 2.5e-11
_MIN_LOGGED_ESTIMATE_SECONDS = 60


def find_query_neighbors(
    context: ExecutionContext, job: NeighborsJob, positions: Positions, output: Output | None
) -> pa.Table | int:
    """Return the neighbors of the queries at `positions`; with `output`, the row count."""
    if job.k < 1 or not len(positions):
        return return_or_write([], job.schema, output)
    executor = select_executor(context, job, len(positions) * len(job.snapshot))
    sample = submit_sample(executor, job)
    # Every worker slot gets the same number of tasks.
    tasks_per_slot = ceil(len(positions) / job.max_query_count / executor.slot_count)
    task_count = min(len(positions), tasks_per_slot * executor.slot_count)
    partitions = np.array_split(np.asarray(positions), task_count)
    tables = (executor.submit(partial(scan_items, job, queries), sample) for queries in partitions)
    stage = Stage("Comparing", "queries", [len(queries) for queries in partitions])
    return collect_tables(executor, tables, job.schema, output, stage)


def select_executor(context: ExecutionContext, job: NeighborsJob, pair_count: int) -> Executor:
    """Return the executor for comparing `pair_count` pairs, and log the duration if it is long."""
    dimension_count = sum(block.size for block in job.blocks)
    cpu_seconds = pair_count * dimension_count * _CPU_SECONDS_PER_PAIR_AND_DIMENSION
    executor = context.get_executor(cpu_seconds, job.snapshot.root)
    core_count = executor.slot_count
    if cpu_seconds / core_count > _MIN_LOGGED_ESTIMATE_SECONDS:
        duration = format_duration(cpu_seconds / core_count)
        logger.info(f"{pair_count:,} pairs will take about {duration} on {core_count} cores")
    return executor


def submit_sample(executor: Executor, job: NeighborsJob) -> Future[Panels]:
    """Submit the tasks that load an evenly spaced sample of the items of `job`."""
    sample_size = min(_SAMPLE_SIZE, len(job.snapshot))
    positions = np.arange(sample_size) * len(job.snapshot) // sample_size
    return executor.submit(job.pack_statistics_sample, *job.submit_reads(executor, positions))


def scan_items(job: NeighborsJob, positions: np.ndarray, sample: Panels) -> pa.Table:
    """Return the result rows of the queries at `positions`, with scales from `sample`."""
    queries = load_panels(job.query_snapshot, job.blocks, positions)
    accumulator = make_accumulator(job, queries, sample)
    self_positions = _get_self_positions(job, positions)
    for tile in job.tiles:
        items = load_panels(job.snapshot, job.blocks, tile)
        accumulate_distances(accumulator, queries, self_positions, items, tile.start)
    return finalize_neighbors(job, positions, accumulator)


def make_accumulator(job: NeighborsJob, queries: Panels, sample: Panels) -> TopKAccumulator:
    """Return an empty accumulator for `queries`, with scales estimated from `sample`."""
    fusion = estimate_fusion(queries, sample, get_block_weights(job.blocks))
    return TopKAccumulator.from_scales(fusion.scales.T, job.capacity)


def finalize_neighbors(
    job: NeighborsJob, positions: np.ndarray, accumulator: TopKAccumulator
) -> pa.Table:
    """Return the result rows of the queries at `positions`, once `accumulator` covers all items.

    The queries whose candidates fail verification are searched a second time.
    """
    weights = get_block_weights(job.blocks)
    fusion, fused, verified_mask = accumulator.rerank_candidates(len(job.snapshot), weights, job.k)
    fused[~verified_mask] = np.inf
    matches = job.select_matches(accumulator.positions, fused)
    if not verified_mask.all():
        indices = np.flatnonzero(~verified_mask)
        rescanned = _rescan_items(job, positions[indices], fusion.select_queries(indices))
        rescanned = rescanned.set_column(0, "query", [indices[rescanned["query"].to_numpy()]])
        matches = pa.concat_tables([matches, rescanned])
    return job.make_result_table(matches, positions)


def _rescan_items(job: NeighborsJob, positions: np.ndarray, fusion: Fusion) -> pa.Table:
    """Return the top `job.k` matches of the queries at `positions` under the exact `fusion`."""
    queries = load_panels(job.query_snapshot, job.blocks, positions)
    self_positions = _get_self_positions(job, positions)
    matches: list[pa.Table] = []
    for tile in job.tiles:
        # The items are packed in id order, so that ties can be dropped before ids are looked up.
        ids = job.snapshot.read_columns(["id"], tile)["id"].combine_chunks()
        id_order = pc.sort_indices(ids).to_numpy()
        packed_indices = np.argsort(id_order)
        items = load_panels(job.snapshot, job.blocks, tile, packed_indices)
        batch_size = max(QUERY_GROUP_SIZE, _MAX_DISTANCES_PER_BATCH // items.biases.size)
        for batch in make_batch_slices(len(positions), batch_size):
            distances = compute_block_distances(queries, items, batch)
            fused = fusion.select_queries(batch).fuse_distances(distances)
            self_offsets = self_positions[batch] - tile.start
            in_tile_mask = (self_offsets >= 0) & (self_offsets < len(tile))
            fused[in_tile_mask, packed_indices[self_offsets[in_tile_mask]]] = np.inf
            rows, columns = select_top_k_with_ties(fused, job.k, prefer_first_ties=True)
            arrays = [batch.start + rows, fused[rows, columns], ids.take(id_order[columns])]
            matches.append(pa.table(arrays, ["query", "distance", "id"]))
        matches = [rank_matches(pa.concat_tables(matches), job.k).drop_columns("rank")]
    return matches[0]


def _get_self_positions(job: NeighborsJob, positions: np.ndarray) -> np.ndarray:
    """Return each query's position among the searched items, which is -1 for an external query."""
    return positions if job.external_queries is None else np.full(len(positions), -1)
