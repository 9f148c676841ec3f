"""Exact top-k selection under the fused distance, in one pass over the items.

A query ranks items by Σ s d, summed over the blocks, where d is a block distance and s = w / σ is
the block's scale (see `foveal.distances.fusion`). σ depends on the distances to all items, so the
true scales are known only after a full pass, and a direct implementation needs a second pass.

This module avoids the second pass as follows:

1. Estimate the scales from a sample of the items. Call the estimates e.
2. In one pass, accumulate Σ d and Σ d² for each block, and retain as candidates the `capacity`
   items with the lowest score Σ e d, together with their block distances.
3. Compute the true scales s from the sums, and re-rank the candidates by Σ s d.
4. Verify that no discarded item can be among the top k. The caller searches again for the queries
   that fail this check.

The check
---------
For one query, define:

- T, the threshold: the highest score among the candidates. A discarded item has Σ e d ≥ T.
- r, the minimum of s / e over the blocks, so that s − r e ≥ 0 in every block.
- m, the minimum distance in each block from the query to any other item, so that d ≥ m.

Every discarded item then satisfies

    Σ s d  =  r Σ e d + Σ (s − r e) d  ≥  r T + Σ (s − r e) m.

If the k-th lowest Σ s d is below this lower bound, the k nearest candidates are the exact top k.
A poor estimate therefore costs time, but never changes a result.

Example
-------
Take two blocks with e = (2, 4), s = (1.8, 4.4) and m = (0.1, 0.1), and a capacity of 3:

    candidate   d              Σ e d   Σ s d
    A           (0.10, 0.30)   1.40    1.50
    B           (0.55, 0.10)   1.50    1.43
    C           (0.50, 0.25)   2.00    2.00

T = 2, r = min(0.9, 1.1) = 0.9 and s − r e = (0, 0.8), so the bound is 0.9 × 2 + 0.8 × 0.1 = 1.88.
For k = 2 the result (B, A) is verified, because 1.50 < 1.88. For k = 3 it is not, because
2.00 > 1.88: an item with d = (0.80, 0.11) is discarded with a score of 2.04, yet its Σ s d of 1.92
is lower than that of C.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from foveal.distances.fusion import Fusion
from foveal.distances.kernels import PANEL_WIDTH, Panels, compute_block_distances
from foveal.primitives.batching import make_batch_slices
from foveal.primitives.jit import kernel

_ITEM_BATCH_SIZE = 4 * PANEL_WIDTH
# The lower bound is reduced by this fraction, to allow for the float32 rounding of the scores.
_RELATIVE_ROUNDING_TOLERANCE = 1e-5


class PruningThresholds(NamedTuple):
    """The part of a `TopKState` that decides which further items are retained as candidates."""

    scales: np.ndarray  #: (blocks, queries): the estimated scales e
    thresholds: np.ndarray  #: (queries,): an item is retained only if its score is below this


class TopKState(NamedTuple):
    """A partial result for a set of queries, in the compact form that is sent between tasks.

    The candidates of all queries are concatenated in query order.
    """

    scales: np.ndarray  #: (blocks, queries) float32: the estimated scales e
    thresholds: np.ndarray  #: (queries,) float32: T; infinite if no item can have been discarded
    sums: np.ndarray  #: (blocks, queries) float64: Σ d
    square_sums: np.ndarray  #: (blocks, queries) float64: Σ d²
    min_distances: np.ndarray  #: (blocks, queries) float32: m
    candidate_counts: np.ndarray  #: (queries,)
    scores: np.ndarray  #: (candidates,) float32: Σ e d
    positions: np.ndarray  #: (candidates,): each candidate's ordinal in the snapshot
    distances: np.ndarray  #: (candidates, blocks) float32

    def get_pruning_thresholds(self) -> PruningThresholds:
        """Return the scales and thresholds with which to compare these queries to more items."""
        return PruningThresholds(self.scales, self.thresholds)


class TopKAccumulator(NamedTuple):
    """The mutable form of `TopKState`, with a buffer of `capacity` candidates for each query."""

    scales: np.ndarray
    thresholds: np.ndarray
    sums: np.ndarray
    square_sums: np.ndarray
    min_distances: np.ndarray
    candidate_counts: np.ndarray
    scores: np.ndarray  #: (queries, capacity)
    positions: np.ndarray  #: (queries, capacity)
    distances: np.ndarray  #: (queries, capacity, blocks)
    #: (queries,): the next unused buffer index, or that of the highest score in a full buffer.
    insert_indices: np.ndarray

    @classmethod
    def from_scales(
        cls, scales: np.ndarray, capacity: int, thresholds: np.ndarray | float = np.inf
    ) -> Self:
        """Create an empty accumulator.

        Parameters
        ----------
        scales : (blocks, queries) ndarray
            The estimated scales e.
        capacity : int
            The maximum number of candidates per query. With 0, only the statistics are collected.
        thresholds : (queries,) ndarray or float
            The initial thresholds, from a state that the result will later be merged with.
        """
        query_count = scales.shape[1]
        return cls(
            scales=np.array(scales, np.float32, order="C"),
            thresholds=np.full(query_count, thresholds if capacity else -np.inf, np.float32),
            sums=np.zeros(scales.shape),
            square_sums=np.zeros(scales.shape),
            min_distances=np.full(scales.shape, np.inf, np.float32),
            candidate_counts=np.zeros(query_count, np.int64),
            scores=np.zeros((query_count, capacity), np.float32),
            positions=np.zeros((query_count, capacity), np.int64),
            distances=np.zeros((query_count, capacity, len(scales)), np.float32),
            insert_indices=np.zeros(query_count, np.int64),
        )

    @classmethod
    def from_states(cls, states: Sequence[TopKState], capacity: int) -> Self:
        """Merge `states` of the same queries and disjoint items into buffers of size `capacity`."""
        merged = cls.from_scales(states[0].scales, capacity)
        for state in states:
            merged.sums[:] += state.sums
            merged.square_sums[:] += state.square_sums
            np.minimum(merged.min_distances, state.min_distances, out=merged.min_distances)
            query_indices = np.repeat(np.arange(len(state.thresholds)), state.candidate_counts)
            # A deserialized array may be read-only. Copies avoid a second compiled signature.
            copies = np.array(state.scores), np.array(state.positions), np.array(state.distances)
            _insert_candidates(merged, query_indices, *copies)
        return merged

    @property
    def occupied_mask(self) -> np.ndarray:
        """The (queries, capacity) mask of the buffer elements that hold a candidate."""
        return np.arange(self.scores.shape[1]) < self.candidate_counts[:, None]

    def to_state(self) -> TopKState:
        """Return the compact form, which omits the unused buffer elements."""
        *statistics, scores, positions, distances, _ = self
        mask = self.occupied_mask
        return TopKState._make([*statistics, scores[mask], positions[mask], distances[mask]])

    def rerank_candidates(
        self, item_count: int, weights: np.ndarray, k: int
    ) -> tuple[Fusion, np.ndarray, np.ndarray]:
        """Apply the true scales to the candidates, and check the bound of the module docstring.

        Parameters
        ----------
        item_count : int
            The number of items that each query was compared with.
        weights : (blocks,) ndarray
            The positive block weights.
        k : int
            The number of neighbors to verify.

        Returns
        -------
        fusion : Fusion
            The exact fusion parameters.
        fused : (queries, capacity) float64 ndarray
            The fused distance of each of `positions`, or infinity for an unused buffer element.
        verified_mask : (queries,) bool ndarray
            Whether the candidates are guaranteed to contain the query's `k` nearest items.
        """
        fusion = Fusion.from_sums(item_count, self.sums.T, self.square_sums.T, weights)
        fused = np.where(
            self.occupied_mask, fusion.fuse_distances(self.distances.transpose(0, 2, 1)), np.inf
        )
        if fused.shape[1] < k:
            return fusion, fused, np.zeros(len(fused), bool)
        ratios = fusion.scales / self.scales.T
        min_ratios = ratios.min(axis=1)
        residual_scales = (ratios - min_ratios[:, None]) * self.scales.T
        residuals = (residual_scales * np.nan_to_num(self.min_distances.T, posinf=0)).sum(axis=1)
        lower_bounds = (min_ratios * self.thresholds + residuals) * (
            1 - _RELATIVE_ROUNDING_TOLERANCE
        )
        kth_distances = np.partition(fused, k - 1, axis=1)[:, k - 1]
        verified_mask = (kth_distances < lower_bounds - fusion.offsets) | (
            self.thresholds == np.inf
        )
        return fusion, fused, verified_mask


def estimate_fusion(queries: Panels, sample: Panels, weights: np.ndarray) -> Fusion:
    """Return the fusion parameters of `queries` for block `weights`, with μ and σ from `sample`."""
    state = TopKAccumulator.from_scales(np.zeros((len(weights), queries.item_count)), capacity=0)
    accumulate_distances(state, queries, np.full(queries.item_count, -1), sample, 0)
    return Fusion.from_sums(sample.item_count, state.sums.T, state.square_sums.T, weights)


def accumulate_distances(
    accumulator: TopKAccumulator,
    queries: Panels,
    query_positions: np.ndarray,
    items: Panels,
    first_position: int,
    reverse_accumulator: TopKAccumulator | None = None,
) -> None:
    """Compare every query with every item, and update the statistics and the candidates.

    Parameters
    ----------
    accumulator : TopKAccumulator
        The state of `queries`. It is updated in place.
    queries, items : Panels
    query_positions : (queries,) int64 ndarray
        The position of each query among the items, or -1. That item counts toward the query's μ
        and σ, but never becomes its candidate.
    first_position : int
        The position of the first of `items`. The others follow consecutively.
    reverse_accumulator : TopKAccumulator, optional
        The state of `items` in the role of queries, which is updated from the same distances. If
        it is `accumulator`, then `queries` must be `items`, and each pair of panels is compared
        once.
    """
    is_symmetric = reverse_accumulator is accumulator
    buffer = np.empty(PANEL_WIDTH * len(items.metric_codes) * _ITEM_BATCH_SIZE, np.float32)
    for batch in make_batch_slices(queries.item_count, PANEL_WIDTH):
        positions = query_positions[batch]
        for start in range(batch.start if is_symmetric else 0, items.item_count, _ITEM_BATCH_SIZE):
            item_count = min(_ITEM_BATCH_SIZE, items.item_count - start)
            item_batch = items.slice_items(range(start, start + item_count))
            distances = compute_block_distances(queries, item_batch, batch, buffer)
            _accumulate_rows(
                accumulator, batch.start, distances, item_count, first_position + start, positions
            )
            if reverse_accumulator is not None:
                # The rows have already covered both directions of a panel on the diagonal.
                first_column = PANEL_WIDTH if is_symmetric and start == batch.start else 0
                _accumulate_columns(
                    reverse_accumulator, start, distances, first_column, item_count, positions
                )


@kernel
def _accumulate_rows(
    state: TopKAccumulator,
    first_query: int,
    distances: np.ndarray,
    column_count: int,
    first_position: int,
    row_positions: np.ndarray,
) -> None:
    """Update `state` from (rows, blocks, columns) `distances`, with each row as a query.

    Row i is query `first_query + i`, and column j is the item at position `first_position + j`.
    The distance from a query to itself is overwritten with infinity.
    """
    scores = np.empty(column_count, np.float32)
    for row in range(len(distances)):
        query = first_query + row
        self_column = row_positions[row] - first_position
        scores[:] = 0
        for block in range(distances.shape[1]):
            values, scale = distances[row, block], state.scales[block, query]
            value_sum = square_sum = 0.0
            for column in range(column_count):
                value = np.float64(values[column])
                value_sum += value
                square_sum += value * value
                scores[column] += scale * values[column]
            state.sums[block, query] += value_sum
            state.square_sums[block, query] += square_sum
            if 0 <= self_column < column_count:
                values[self_column] = scores[self_column] = np.inf
            minimum = _find_minimum(values[:column_count])
            state.min_distances[block, query] = min(state.min_distances[block, query], minimum)
        threshold = state.thresholds[query]
        if _find_minimum(scores) < threshold:
            for column in range(column_count):
                if scores[column] < threshold:
                    index = _insert_candidate(state, query, scores[column], first_position + column)
                    for block in range(distances.shape[1]):
                        state.distances[query, index, block] = distances[row, block, column]
                    threshold = state.thresholds[query]


@kernel
def _accumulate_columns(
    state: TopKAccumulator,
    first_query: int,
    distances: np.ndarray,
    first_column: int,
    column_count: int,
    row_positions: np.ndarray,
) -> None:
    """Update `state` from (rows, blocks, columns) `distances`, with each column as a query.

    Column j is query `first_query + j`, and row i is the item at position `row_positions[i]`. The
    columns before `first_column` are skipped.
    """
    start, width = first_query + first_column, column_count - first_column
    if width <= 0:
        return
    thresholds = state.thresholds[start : start + width]
    scores = np.zeros((len(distances), width), np.float32)
    # Blocks are the outer loop, so that the sums of one block stay in the L1 cache.
    for block in range(distances.shape[1]):
        sums, square_sums = state.sums[block, start:], state.square_sums[block, start:]
        minima, scales = state.min_distances[block, start:], state.scales[block, start:]
        for row in range(len(distances)):
            values, row_scores = distances[row, block, first_column:], scores[row]
            for j in range(width):
                value = np.float64(values[j])
                sums[j] += value
                square_sums[j] += value * value
            for j in range(width):
                value = values[j]
                minima[j] = value if value < minima[j] else minima[j]
                row_scores[j] += scales[j] * value
    for row in range(len(distances)):
        # Most rows contain no new candidate. This branch-free loop detects that with SIMD
        # instructions, whereas the insertion loop below tests one score at a time.
        row_scores, has_candidate = scores[row], False
        for j in range(width):
            has_candidate |= row_scores[j] < thresholds[j]
        if not has_candidate:
            continue
        for j in range(width):
            if row_scores[j] < thresholds[j]:
                query, column = start + j, first_column + j
                index = _insert_candidate(state, query, row_scores[j], row_positions[row])
                for block in range(distances.shape[1]):
                    state.distances[query, index, block] = distances[row, block, column]


@kernel
def _insert_candidates(
    state: TopKAccumulator,
    query_indices: np.ndarray,
    scores: np.ndarray,
    positions: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Insert each candidate i whose score is below the threshold of query `query_indices[i]`."""
    for i, query in enumerate(query_indices):
        if scores[i] < state.thresholds[query]:
            index = _insert_candidate(state, query, scores[i], positions[i])
            for block in range(distances.shape[1]):
                state.distances[query, index, block] = distances[i, block]


@kernel
def _insert_candidate(state: TopKAccumulator, query: int, score: np.float32, position: int) -> int:
    """Add a candidate to the buffer of `query`. In a full buffer it replaces the highest score.

    Return its buffer index, at which the caller must store the block distances.
    """
    index, capacity = state.insert_indices[query], state.scores.shape[1]
    state.scores[query, index], state.positions[query, index] = score, position
    state.candidate_counts[query] = min(state.candidate_counts[query] + 1, capacity)
    if state.candidate_counts[query] < capacity:
        state.insert_indices[query] = index + 1
    else:
        # This is a vectorizable argmax: a key has the score in its high 32 bits and the buffer
        # index in its low 32 bits.
        max_key = np.int64(0)
        for i in range(capacity):
            max_key = max(max_key, np.int64(_view_as_int32(state.scores[query, i])) << 32 | i)
        max_score_index = max_key & 0xFFFFFFFF
        state.insert_indices[query] = max_score_index
        state.thresholds[query] = state.scores[query, max_score_index]
    return index


@kernel
def _find_minimum(values: np.ndarray) -> np.float32:
    """Return the minimum of non-negative float32 `values`."""
    min_bits = _view_as_int32(values[0])
    for i in range(len(values)):
        min_bits = min(min_bits, _view_as_int32(values[i]))
    return np.int32(min_bits).view(np.float32)


@kernel
def _view_as_int32(value: np.float32) -> np.int32:
    """Return the bit pattern of `value`.

    Non-negative floats have the same order as their bit patterns. The compiler vectorizes a minimum
    or maximum of integers, but not of floats that may be NaN.
    """
    return np.float32(value).view(np.int32)
