"""Approximate neighbors of all items: candidates from an ANN index, re-ranked by fused distance.

The job builds one `AnnIndex` of all items, and calibrates its search parameters against the exact
neighbors of some queries. Each task then searches a partition of the queries. Finally, the recall
of the written rows is measured on held-out queries.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from math import ceil
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal import neighbors
from foveal.distances.fusion import Fusion
from foveal.distances.kernels import Panels
from foveal.distances.pairs import compute_pair_distances
from foveal.distances.sampling import STATISTICS_SAMPLE_SIZE, sample_positions
from foveal.distances.top_k import estimate_fusion
from foveal.errors import MissingExtraError
from foveal.execution.context import ExecutionContext
from foveal.execution.executor import Executor, Future, Stage
from foveal.execution.results import collect_tables
from foveal.io.outputs import Output
from foveal.neighbors import ann_parameters
from foveal.neighbors.ann_parameters import AnnSearchParameters, compute_recall
from foveal.neighbors.exact import find_all_neighbors
from foveal.neighbors.job import NeighborsJob, concatenate_blocks
from foveal.neighbors.linear_scan import scan_items
from foveal.neighbors.sketches import SketchProjection
from foveal.primitives.batching import make_batch_slices
from foveal.progress import logger
from foveal.recipes.block import Block
from foveal.storage.rows import convert_to_matrix
from foveal.storage.snapshot import Snapshot
from foveal.storage.tiles import compute_tile_length, get_block_weights

if TYPE_CHECKING:
    from foveal.neighbors.ann_index import AnnIndex

# The exact job is as fast up to _MAX_EXACT_ITEMS + k × _EXACT_ITEMS_PER_NEIGHBOR items.
_MAX_EXACT_ITEMS, _EXACT_ITEMS_PER_NEIGHBOR = 40_000, 200
_CPU_SECONDS_PER_ITEM = 1e-4
# A ground truth has about _GROUND_TRUTH_ROW_COUNT / k queries, within the two limits.
_GROUND_TRUTH_ROW_COUNT, _MIN_GROUND_TRUTH_QUERIES, _MAX_GROUND_TRUTH_QUERIES = 25_000, 20, 500
_MIN_RECALL_WITHOUT_WARNING = 0.9
# The number of queries whose median scales weight the blocks of a sketch.
_SCALE_QUERY_COUNT = 256
_MAX_CANDIDATES_PER_BATCH = 1 << 18
_MAX_BATCHES_PER_PARTITION = 16
_PAIR_BATCH_SIZE = 1 << 14


class ApproximateNeighborsReport(TypedDict):
    """The summary of an approximate neighbors job."""

    rows: int  #: The number of rows written.
    recall: float  #: The fraction of the checked queries' exact neighbors that were found.
    checked: int  #: The number of queries on which `recall` was measured.


class GroundTruth(NamedTuple):
    """The exact neighbors of some queries."""

    query_positions: np.ndarray  #: (queries,): ordinals in the snapshot, ascending
    query_ids: pa.Array
    neighbor_positions: np.ndarray  #: (queries, k)

    def select_rows(self, table: pa.Table) -> pa.Table:
        """Return the rows of the result `table` that belong to these queries."""
        return table.filter(pc.is_in(table["query_id"], self.query_ids))


class SearchPlan(NamedTuple):
    """The inputs that all search tasks share, and the ground truth that checks their results."""

    parameters: AnnSearchParameters
    ann_index: Future["AnnIndex"]
    sample: Future[Panels]  #: The items from which each query's μ and σ are estimated.
    held_out_ground_truth: Future[GroundTruth]


def find_approximate_neighbors(
    context: ExecutionContext, snapshot: Snapshot, blocks: Sequence[Block], k: int, output: Output
) -> ApproximateNeighborsReport:
    """Write the approximate `k` nearest neighbors of every item of `snapshot`.

    Parameters
    ----------
    context : ExecutionContext
    snapshot : Snapshot
        If it is small enough for the exact job to be as fast, that job runs instead.
    blocks : sequence of Block
        The blocks to compare, with positive weights.
    k : int
        At least 1. It is reduced to the number of other items.
    output : Output
        Receives the columns of the exact job and the column `approximate`.
    """
    if not find_spec("faiss"):
        raise MissingExtraError("an approximate search", "approximate")
    item_count = len(snapshot)
    job = NeighborsJob(snapshot, tuple(blocks), min(k, item_count - 1), has_approximate_column=True)
    job.validate_result_size(item_count, output)
    if item_count <= _MAX_EXACT_ITEMS + _EXACT_ITEMS_PER_NEIGHBOR * k:
        row_count = find_all_neighbors(context, job, output)
        logger.info("The neighbors are exact, because the exact job is as fast at this size")
        return {"rows": row_count, "recall": 1.0, "checked": item_count}

    executor = context.get_executor(item_count * _CPU_SECONDS_PER_ITEM, snapshot.root)
    parameters, ann_index, sample, held_out_ground_truth = plan_search(executor, job)
    logger.info("Searching %d cells and re-ranking %d candidates for each item", *parameters)
    partitions = _partition_queries(job, parameters, executor.slot_count)
    held_out_tables = []

    def submit_searches() -> Iterator[Future[pa.Table]]:
        for partition in partitions:
            search = partial(_search_partition, job, partition, parameters)
            table = executor.submit(search, ann_index, sample)
            held_out_tables.append(
                executor.submit(GroundTruth.select_rows, held_out_ground_truth, table)
            )
            yield table

    stage = Stage("Searching", "queries", [len(partition) for partition in partitions])
    row_count = collect_tables(executor, submit_searches(), job.schema, output, stage)
    measure = partial(_measure_recall, job)
    recall = executor.get_result(
        executor.submit(measure, held_out_ground_truth, sample, *held_out_tables)
    )
    if recall < _MIN_RECALL_WITHOUT_WARNING:
        logger.warning("Recall is only %.2f; the exact job would find many more neighbors", recall)
    return {"rows": row_count, "recall": recall, "checked": _count_ground_truth_queries(job)}


def plan_search(executor: Executor, job: NeighborsJob) -> SearchPlan:
    """Build the ANN index of `job`, and calibrate it on queries other than the held-out ones."""
    item_count, tiles = len(job.snapshot), job.tiles
    training_size = max(compute_tile_length(job.blocks), STATISTICS_SAMPLE_SIZE)
    training_partitions = job.submit_reads(executor, sample_positions(item_count, training_size))
    sample = executor.submit(job.pack_statistics_sample, *training_partitions)
    empty_index = executor.submit(partial(_fit_index, job), sample, *training_partitions)
    del training_partitions  # This lets the workers release them.
    query_positions = sample_positions(item_count, 2 * _count_ground_truth_queries(job), seed=2)
    ground_truth, held_out_ground_truth = (
        executor.submit(partial(compute_ground_truth, job, positions), sample)
        for positions in (query_positions[::2], query_positions[1::2])
    )
    tile_indexes = (executor.submit(partial(_index_tile, job, tile), empty_index) for tile in tiles)
    stage = Stage("Building the ANN index", "items", [len(tile) for tile in tiles])
    ann_index = executor.reduce(_merge_indexes, tile_indexes, stage)
    calibration = executor.submit(partial(_calibrate_search, job), ann_index, sample, ground_truth)
    return SearchPlan(executor.get_result(calibration), ann_index, sample, held_out_ground_truth)


def compute_ground_truth(job: NeighborsJob, positions: np.ndarray, sample: Panels) -> GroundTruth:
    """Find the exact neighbors of the queries at `positions`, with scales from `sample`."""
    table = scan_items(job, positions, sample)
    return GroundTruth(positions, table["query_id"].unique(), _find_neighbor_positions(job, table))


def rerank_candidates(
    job: NeighborsJob, query_blocks: list[np.ndarray], candidates: np.ndarray, sample: Panels
) -> np.ndarray:
    """Compute the fused distance from each query to each of its candidates.

    The items are read once, in stored order. Each is compared with the queries that list it.

    Parameters
    ----------
    job : NeighborsJob
    query_blocks : list of (queries, size) ndarray
    candidates : (queries, candidates) ndarray
        Item positions, or -1 for no candidate.
    sample : Panels
        The items from which each query's μ and σ are estimated.

    Returns
    -------
    (queries, candidates) float64 ndarray
        The distances, which are infinite where the position is -1.
    """
    batch_fusions = [
        estimate_fusion(job.pack_blocks(query_blocks, batch), sample, get_block_weights(job.blocks))
        for batch in make_batch_slices(len(candidates), STATISTICS_SAMPLE_SIZE)
    ]
    fusion = Fusion(*concatenate_blocks(batch_fusions))
    positions, position_order = candidates.ravel(), np.argsort(candidates, axis=None)
    fused, start = np.full(candidates.size, np.inf), 0
    for table in job.snapshot.scan_columns([block.name for block in job.blocks]):
        first, end = np.searchsorted(positions, [start, start + len(table)], sorter=position_order)
        # The pairs are sorted by query, because only the items fit in the CPU cache.
        flat_indices = np.sort(position_order[first:end])
        item_blocks = [convert_to_matrix(column) for column in table.columns]
        for batch in make_batch_slices(len(flat_indices), _PAIR_BATCH_SIZE):
            indices = flat_indices[batch]
            pairs = np.stack([indices // candidates.shape[1], positions[indices] - start])
            distances = [
                compute_pair_distances(queries, items, pairs, block.distance)
                for queries, items, block in zip(query_blocks, item_blocks, job.blocks, strict=True)
            ]
            # Each pair is fused as a query with a single item.
            pair_fusion = fusion.select_queries(pairs[0])
            fused[indices] = pair_fusion.fuse_distances(np.array(distances).T[..., None])[:, 0]
        start += len(table)
    return fused.reshape(candidates.shape)


def _fit_index(
    job: NeighborsJob, sample: Panels, *training_partitions: list[np.ndarray]
) -> "AnnIndex":
    """Fit the sketch projection and the quantizer to the training sample; return an empty index."""
    blocks = concatenate_blocks(training_partitions)
    queries = job.pack_blocks(blocks, sample_positions(len(blocks[0]), _SCALE_QUERY_COUNT, seed=1))
    fusion = estimate_fusion(queries, sample, get_block_weights(job.blocks))
    projection = SketchProjection.from_sample(
        blocks, [block.distance for block in job.blocks], fusion
    )
    return neighbors.ann_index.AnnIndex.from_sample(projection, blocks, len(job.snapshot))


def _index_tile(job: NeighborsJob, tile: range, empty_index: "AnnIndex") -> "AnnIndex":
    return empty_index.add_items(job.read_blocks(tile), np.asarray(tile))


def _merge_indexes(first: "AnnIndex", *others: "AnnIndex") -> "AnnIndex":
    # Submitting the method itself would import faiss in the client and in the scheduler.
    return first.merge_indexes(*others)


def _calibrate_search(
    job: NeighborsJob, ann_index: "AnnIndex", sample: Panels, ground_truth: GroundTruth
) -> AnnSearchParameters:
    """Measure the recall of each set of parameters on `ground_truth`, reading the items once."""
    query_blocks = job.read_blocks(ground_truth.query_positions)
    grid = ann_parameters.make_parameter_grid(job.k, ann_index.cell_count)
    # For one probe count, a shorter list of candidates is a prefix of the longest list.
    candidate_lists = {
        parameters.probe_count: ann_index.search_candidates(
            query_blocks, ground_truth.query_positions, parameters, job.k
        )
        for parameters in grid
        if parameters.candidate_count == grid[-1].candidate_count
    }
    candidates = np.hstack([ground_truth.neighbor_positions, *candidate_lists.values()])
    exact, retrieved = np.hsplit(rerank_candidates(job, query_blocks, candidates, sample), [job.k])
    distances = dict(zip(candidate_lists, np.hsplit(retrieved, len(candidate_lists)), strict=True))
    recalls = {}
    for parameters in grid:
        probe_count, candidate_count = parameters
        recalls[parameters] = compute_recall(exact, distances[probe_count][:, :candidate_count])
    cell_size = len(job.snapshot) / ann_index.cell_count
    return ann_parameters.select_cheapest_parameters(recalls, cell_size)


def _partition_queries(
    job: NeighborsJob, parameters: AnnSearchParameters, slot_count: int
) -> list[range]:
    """Divide all queries into the same number of tasks for each worker slot.

    A partition consists of whole batches, so that the result does not depend on `slot_count`.
    """
    item_count, batch_size = len(job.snapshot), _compute_batch_size(job, parameters)
    batch_count = ceil(item_count / batch_size)
    tasks_per_slot = ceil(batch_count / (_MAX_BATCHES_PER_PARTITION * slot_count))
    task_count = min(batch_count, tasks_per_slot * slot_count)
    starts = [batch_count * task // task_count * batch_size for task in range(task_count)]
    return [range(start, end) for start, end in pairwise([*starts, item_count])]


def _search_partition(
    job: NeighborsJob,
    partition: range,
    parameters: AnnSearchParameters,
    ann_index: "AnnIndex",
    sample: Panels,
) -> pa.Table:
    """Return the result rows of the queries in `partition`."""
    query_blocks, positions = job.read_blocks(partition), np.asarray(partition)
    candidates = np.empty((len(partition), parameters.candidate_count), np.int64)
    for batch in make_batch_slices(len(partition), _compute_batch_size(job, parameters)):
        candidates[batch] = ann_index.search_candidates(
            [block[batch] for block in query_blocks], positions[batch], parameters, job.k
        )
    fused = rerank_candidates(job, query_blocks, candidates, sample)
    del query_blocks  # This lowers the task's peak memory.
    return job.make_result_table(job.select_matches(candidates, fused), partition)


def _measure_recall(
    job: NeighborsJob, ground_truth: GroundTruth, sample: Panels, *tables: pa.Table
) -> float:
    """Return the recall of `tables`, which hold the result rows of the `ground_truth` queries."""
    retrieved_positions = _find_neighbor_positions(job, pa.concat_tables(tables))
    positions = np.hstack([ground_truth.neighbor_positions, retrieved_positions])
    fused = rerank_candidates(job, job.read_blocks(ground_truth.query_positions), positions, sample)
    return compute_recall(fused[:, : job.k], fused[:, job.k :])


def _find_neighbor_positions(job: NeighborsJob, table: pa.Table) -> np.ndarray:
    """Return the (queries, k) positions of the neighbors in the result `table`."""
    ids, neighbor_ids = job.snapshot.read_columns(["id"])["id"], table["neighbor_id"]
    positions = np.flatnonzero(pc.is_in(ids, neighbor_ids))
    return positions[pc.index_in(neighbor_ids, ids.take(positions))].reshape(-1, job.k)


def _compute_batch_size(job: NeighborsJob, parameters: AnnSearchParameters) -> int:
    """Return the number of queries per ANN search, such that a partition is at most two tiles."""
    max_batch_size = 2 * compute_tile_length(job.blocks) // _MAX_BATCHES_PER_PARTITION
    return max(1, min(max_batch_size, _MAX_CANDIDATES_PER_BATCH // parameters.candidate_count))


def _count_ground_truth_queries(job: NeighborsJob) -> int:
    query_count = max(_GROUND_TRUTH_ROW_COUNT // job.k, _MIN_GROUND_TRUTH_QUERIES)
    return min(query_count, _MAX_GROUND_TRUTH_QUERIES, len(job.snapshot) // 2)
