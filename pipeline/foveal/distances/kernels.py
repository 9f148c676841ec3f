"""Dense distance kernels: the block distances from every query to every item.

Items are packed into panels, as in a blocked matrix product. A panel holds 128 items, with one row
per dimension and one column (a lane) per item, so the inner loops read contiguous memory and need
no horizontal sums. Queries are processed in groups of four, so each row is loaded once per group.

For a query vector q and an item vector x, the distances are:

- `chi2`: Σ (q − x)² / (q + x), computed as Σq + Σx − 4 Σ 1 / (1/q + 1/x). Panels store the
  reciprocals, and four bins are brought to a common denominator so that they need one division.
- `l2`: the Euclidean distance.
- `cosine`: 1 − cos, computed as half the squared Euclidean distance of the unit vectors. The
  distance between a zero vector and any vector is 1.

The floating-point operations for a pair do not depend on its lanes or on which side is the query.
Identical items are therefore at exactly equal distances.
"""

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple, Self

import numpy as np

from foveal.primitives.jit import ordered_kernel

#: The number of items in a panel.
PANEL_WIDTH = 128
#: The number of queries that the inner loops process together.
QUERY_GROUP_SIZE = 4

# The inner loops are unrolled over this many rows, so each block is padded to a multiple of it.
_ROW_UNROLL_COUNT = 4
_CACHE_LINE_BYTES = 64
_CHI2, _L2, _COSINE = range(3)
_METRIC_CODES = {"chi2": _CHI2, "l2": _L2, "cosine": _COSINE}
# With this lower limit on bins, the product of four sums of reciprocals fits in a float32.
_MIN_BIN_VALUE = 1e-9


class Panels(NamedTuple):
    """The blocks of a set of items, packed into the memory layout of the distance kernels."""

    #: (panels, rows, PANEL_WIDTH) float32: reciprocals for `chi2` and unit vectors for `cosine`.
    values: np.ndarray
    #: (panels, blocks, PANEL_WIDTH) float32: the term that an item adds to each of its distances.
    #: It is the histogram's sum for `chi2`. For `cosine` it is 0.5 for a zero vector and else 0.
    biases: np.ndarray
    #: (blocks + 1,): block b occupies the rows from row_offsets[b] up to row_offsets[b + 1].
    row_offsets: np.ndarray
    metric_codes: np.ndarray  #: (blocks,)
    item_count: int

    @classmethod
    def from_sizes(cls, item_count: int, sizes: Sequence[int], metrics: Sequence[str]) -> Self:
        """Allocate panels for `item_count` items, given the blocks' `sizes` and `metrics`."""
        row_offsets = np.cumsum(
            [0, *(ceil(size / _ROW_UNROLL_COUNT) * _ROW_UNROLL_COUNT for size in sizes)]
        )
        panel_count = ceil(item_count / PANEL_WIDTH)
        values = _allocate_aligned_zeros((panel_count, row_offsets[-1], PANEL_WIDTH))
        biases = np.zeros((panel_count, len(sizes), PANEL_WIDTH), np.float32)
        metric_codes = np.array([_METRIC_CODES[metric] for metric in metrics])
        return cls(values, biases, row_offsets, metric_codes, item_count)

    @classmethod
    def from_blocks(cls, blocks: Sequence[np.ndarray], metrics: Sequence[str]) -> Self:
        """Pack `blocks`, each of shape (items, size), for the distances named in `metrics`."""
        panels = cls.from_sizes(len(blocks[0]), [block.shape[1] for block in blocks], metrics)
        panels.set_items(np.arange(panels.item_count), blocks)
        return panels

    def set_items(self, item_indices: np.ndarray, blocks: Sequence[np.ndarray]) -> None:
        """Store row i of each of `blocks` as the item at `item_indices[i]`."""
        item_indices = item_indices.astype(np.int64, copy=False)
        for block, vectors in enumerate(blocks):
            _pack_block(self, block, item_indices, make_read_only_float32(vectors))

    def slice_items(self, item_range: range) -> Self:
        """Return a view of `item_range`, which must start at a multiple of `PANEL_WIDTH`."""
        panel_slice = slice(item_range.start // PANEL_WIDTH, ceil(item_range.stop / PANEL_WIDTH))
        values, biases = self.values[panel_slice], self.biases[panel_slice]
        return self._replace(values=values, biases=biases, item_count=len(item_range))

    def take_items(self, item_indices: np.ndarray) -> Self:
        """Copy the items at `item_indices`, which may repeat, into new panels."""
        panel_count = ceil(len(item_indices) / PANEL_WIDTH)
        panels, lanes = np.divmod(np.resize(item_indices, (panel_count, PANEL_WIDTH)), PANEL_WIDTH)
        values = np.ascontiguousarray(self.values[panels, :, lanes].transpose(0, 2, 1))
        biases = np.ascontiguousarray(self.biases[panels, :, lanes].transpose(0, 2, 1))
        return self._replace(values=values, biases=biases, item_count=len(item_indices))


def compute_block_distances(
    queries: Panels, items: Panels, batch: slice = slice(None), buffer: np.ndarray | None = None
) -> np.ndarray:
    """Compute the distance from each query to each item, separately for each block.

    Parameters
    ----------
    queries, items : Panels
        Both have the same block sizes and metrics.
    batch : slice
        The consecutive queries to use. The default is all of them.
    buffer : float32 ndarray, optional
        A flat array to reuse for the result, with `items.biases.size` elements or more per query.

    Returns
    -------
    (queries, blocks, items) float32 ndarray
        With `buffer`, this is a C-contiguous view of it, and its last axis is padded with
        meaningless values to a multiple of `PANEL_WIDTH`.
    """
    start, stop, _ = batch.indices(queries.item_count)
    shape = stop - start, len(items.metric_codes), len(items.values) * PANEL_WIDTH
    output = np.empty(shape, np.float32) if buffer is None else buffer[: prod(shape)].reshape(shape)
    _fill_distances(queries, start, items, output)
    return output[..., : items.item_count] if buffer is None else output


def compute_pairwise_distances(left: np.ndarray, right: np.ndarray, metric: str) -> np.ndarray:
    """Compute the distance from each row of `left` to each row of `right`.

    Parameters
    ----------
    left : (m, size) ndarray
    right : (n, size) ndarray
    metric : {"chi2", "l2", "cosine"}
        `chi2` requires non-negative values.

    Returns
    -------
    (m, n) float32 ndarray
    """
    queries, items = Panels.from_blocks([left], [metric]), Panels.from_blocks([right], [metric])
    return np.ascontiguousarray(compute_block_distances(queries, items)[:, 0])


def make_read_only_float32(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` as a read-only C-contiguous float32 array, copying only if necessary.

    Numba would otherwise compile a kernel twice: for writable arrays, and for those from Arrow.
    """
    view = np.ascontiguousarray(vectors, np.float32).view()
    view.flags.writeable = False
    return view


def _allocate_aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros aligned to a cache line; a SIMD load across two lines costs double."""
    memory = np.zeros(prod(shape) + _CACHE_LINE_BYTES, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
    return memory[start : start + prod(shape)].reshape(shape)


@ordered_kernel
def _pack_block(panels: Panels, block: int, item_indices: np.ndarray, vectors: np.ndarray) -> None:
    """Write `vectors[i]` and its bias to one `block` of the item at `item_indices[i]`."""
    first_row, end_row = panels.row_offsets[block], panels.row_offsets[block + 1]
    metric = panels.metric_codes[block]
    for i in range(len(vectors)):
        vector = vectors[i]
        panel, lane = divmod(item_indices[i], PANEL_WIDTH)
        rows = panels.values[panel, first_row:end_row]
        total = 0.0
        if metric == _CHI2:
            for row in range(len(rows)):
                value = max(vector[row] if row < len(vector) else 0.0, _MIN_BIN_VALUE)
                rows[row, lane] = np.float32(1) / np.float32(value)
                total += value
            panels.biases[panel, block, lane] = total
        else:
            for value in vector:
                total += value * value
            scale = 1 / np.sqrt(total) if metric == _COSINE and total > 0 else 1.0
            for row in range(len(vector)):
                rows[row, lane] = vector[row] * scale
            panels.biases[panel, block, lane] = 0 if total > 0 else 0.5


@ordered_kernel
def _fill_distances(queries: Panels, first_query: int, items: Panels, output: np.ndarray) -> None:
    """Fill the (queries, blocks, padded items) `output` for the queries from `first_query` on."""
    query_count, row_count = len(output), queries.values.shape[1]
    group_count = (query_count + QUERY_GROUP_SIZE - 1) // QUERY_GROUP_SIZE
    groups = np.zeros((group_count, row_count, QUERY_GROUP_SIZE), np.float32)
    for query in range(query_count):
        query_panel, query_lane = divmod(first_query + query, PANEL_WIDTH)
        group, member = divmod(query, QUERY_GROUP_SIZE)
        for row in range(row_count):
            groups[group, row, member] = queries.values[query_panel, row, query_lane]
    totals = np.empty(QUERY_GROUP_SIZE * PANEL_WIDTH, np.float32)
    for panel in range(len(items.values)):
        for block in range(len(items.metric_codes)):
            first_row, end_row = items.row_offsets[block], items.row_offsets[block + 1]
            metric = items.metric_codes[block]
            item_values = items.values[panel, first_row:end_row].ravel()
            item_biases = items.biases[panel, block]
            for group in range(group_count):
                totals[:] = 0
                if metric == _CHI2:
                    _add_harmonic_terms(groups[group, first_row:end_row], item_values, totals)
                else:
                    _add_squared_differences(groups[group, first_row:end_row], item_values, totals)
                group_start = group * QUERY_GROUP_SIZE
                for query in range(group_start, min(group_start + QUERY_GROUP_SIZE, query_count)):
                    query_panel, query_lane = divmod(first_query + query, PANEL_WIDTH)
                    _finalize_distances(
                        metric,
                        totals[query % QUERY_GROUP_SIZE * PANEL_WIDTH :],
                        queries.biases[query_panel, block, query_lane],
                        item_biases,
                        output[query, block, panel * PANEL_WIDTH :],
                    )


@ordered_kernel
def _finalize_distances(
    metric: int, totals: np.ndarray, query_bias: float, item_biases: np.ndarray, output: np.ndarray
) -> None:
    """Convert the accumulated `totals` of one query and one panel into distances in `output`."""
    zero = np.float32(0)
    if metric == _CHI2:
        for lane in range(PANEL_WIDTH):
            output[lane] = max(query_bias + item_biases[lane] - np.float32(4) * totals[lane], zero)
    elif metric == _L2:
        for lane in range(PANEL_WIDTH):
            output[lane] = np.sqrt(totals[lane])
    else:
        for lane in range(PANEL_WIDTH):
            output[lane] = np.float32(0.5) * totals[lane] + (query_bias + item_biases[lane])


@ordered_kernel
def _add_harmonic_terms(group: np.ndarray, item_values: np.ndarray, totals: np.ndarray) -> None:
    """Add Σ 1 / (q + x) to `totals` for each query of `group` and each item of one panel.

    q0 to q3 and x0 to x3 are the stored reciprocals of four consecutive rows, and a to d are their
    sums. 1/a + 1/b + 1/c + 1/d is evaluated as ((a + b) cd + (c + d) ab) / (ab cd).
    """
    for row in range(0, len(group), _ROW_UNROLL_COUNT):
        item_rows = item_values[row * PANEL_WIDTH :]
        q0, q1, q2, q3 = _load_query_rows(group, row)
        for lane in range(PANEL_WIDTH):
            x0, x1, x2, x3 = _load_item_values(item_rows, lane)
            for query in range(QUERY_GROUP_SIZE):
                a, b, c, d = q0[query] + x0, q1[query] + x1, q2[query] + x2, q3[query] + x3
                ab, cd = a * b, c * d
                totals[query * PANEL_WIDTH + lane] += ((a + b) * cd + (c + d) * ab) / (ab * cd)


@ordered_kernel
def _add_squared_differences(
    group: np.ndarray, item_values: np.ndarray, totals: np.ndarray
) -> None:
    """Add Σ (q − x)² to `totals` for each query of `group` and each item of one panel.

    q0 to q3 and x0 to x3 are the values of four consecutive rows, and a to d are their differences.
    """
    for row in range(0, len(group), _ROW_UNROLL_COUNT):
        item_rows = item_values[row * PANEL_WIDTH :]
        q0, q1, q2, q3 = _load_query_rows(group, row)
        for lane in range(PANEL_WIDTH):
            x0, x1, x2, x3 = _load_item_values(item_rows, lane)
            for query in range(QUERY_GROUP_SIZE):
                a, b, c, d = q0[query] - x0, q1[query] - x1, q2[query] - x2, q3[query] - x3
                total_index = query * PANEL_WIDTH + lane
                totals[total_index] = totals[total_index] + a * a + b * b + c * c + d * d


@ordered_kernel
def _load_query_rows(group: np.ndarray, row: int) -> tuple:
    """Return four rows of a query `group` as tuples, which the compiler keeps in registers."""
    return (
        (group[row, 0], group[row, 1], group[row, 2], group[row, 3]),
        (group[row + 1, 0], group[row + 1, 1], group[row + 1, 2], group[row + 1, 3]),
        (group[row + 2, 0], group[row + 2, 1], group[row + 2, 2], group[row + 2, 3]),
        (group[row + 3, 0], group[row + 3, 1], group[row + 3, 2], group[row + 3, 3]),
    )


@ordered_kernel
def _load_item_values(rows: np.ndarray, lane: int) -> tuple:
    """Return the values of one `lane` in the first four of the flattened panel `rows`."""
    width = PANEL_WIDTH
    return rows[lane], rows[width + lane], rows[2 * width + lane], rows[3 * width + lane]
