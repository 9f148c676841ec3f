"""Approximate nearest-neighbor search in less than quadratic time, with an inverted file.

Spherical k-means divides the vectors into cells, and a query is compared only with the vectors in
its nearest cells. The vectors are int8 and have equal norms. Their dot products are therefore exact
in float32, and no result depends on how the vectors are divided into tiles.

A match is packed into one int64. The high 32 bits are the dot product, and the low 32 bits are the
complement of the target's id. Descending order sorts by score, and ties by ascending id.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foveal.primitives.batching import make_batch_slices
from foveal.primitives.jit import kernel

_VECTOR_NORM = 127
_NO_MATCH = -(1 << 62)
_ID_MASK = (1 << 32) - 1
_PROBE_COUNT = 8
_KMEANS_ITERATION_COUNT = 5
_SCORE_BATCH_SIZE = 1 << 18


class QuantizedVectors(NamedTuple):
    """A set of n vectors that have been assigned to cells.

    Attributes
    ----------
    vectors : (n, d) int8 array
        The result of `quantize_vectors`.
    ids : (n,) int64 array
        The id of each vector, from 0 to 2³² - 1.
    cells : (n, probe_count) int32 array
        The nearest cells of each vector, nearest first. A target belongs to the first of its cells,
        and a query searches all of them.
    """

    vectors: np.ndarray
    ids: np.ndarray
    cells: np.ndarray


def quantize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale (n, d) `vectors` to an L2 norm of 127 and round them to int8. Zero rows stay zero."""
    norms = np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    return np.rint(vectors * (_VECTOR_NORM / np.maximum(norms, 1e-12))).astype(np.int8)


def choose_cell_count(vector_count: int) -> int:
    """Return 2√`vector_count`, or 1 if there are few enough vectors for an exact search."""
    return 1 if vector_count < 4096 else int(2 * vector_count**0.5)


def fit_centroids(sample: np.ndarray, cell_count: int) -> np.ndarray:
    """Return `cell_count` int8 centroids of the quantized (n, d) `sample`, by spherical k-means."""
    centroids = sample[np.arange(cell_count) * len(sample) // cell_count]
    for _ in range(_KMEANS_ITERATION_COUNT):
        sums = centroids.astype(np.float32)
        for cell, member_indices in _group_by_cell(find_nearest_cells(sample, centroids, 1)):
            sums[cell] += sample[member_indices].sum(axis=0)
        centroids = quantize_vectors(sums)
    return centroids


def find_nearest_cells(
    vectors: np.ndarray, centroids: np.ndarray, probe_count: int = _PROBE_COUNT
) -> np.ndarray:
    """Return the indices of up to `probe_count` nearest `centroids` for each of `vectors`."""
    matches = np.full((len(vectors), min(probe_count, len(centroids))), _NO_MATCH)
    cells, query_indices = np.arange(len(centroids)), np.arange(len(vectors))
    no_components = np.full(len(vectors), -1)  # No centroid is excluded.
    for batch_indices, scores in _compute_scores(vectors, query_indices, centroids):
        _insert_matches(matches, batch_indices, scores, cells, no_components, cells)
    return unpack_matches(matches)[1].astype(np.int32)


def search_cells(
    queries: QuantizedVectors,
    targets: QuantizedVectors,
    query_components: np.ndarray,
    target_components: np.ndarray,
    k: int,
) -> np.ndarray:
    """Find the `k` most similar targets in the cells of each query.

    Parameters
    ----------
    queries, targets : QuantizedVectors
        The n queries and the m targets, assigned to the same centroids.
    query_components, target_components : (n,) and (m,) int64 arrays
        A label for each vector. A query does not match a target that has the same label.
    k : int
        The number of matches per query.

    Returns
    -------
    (n, k) int64 array
        The packed matches, in descending order. See `unpack_matches`.
    """
    matches = np.full((len(queries.ids), k), _NO_MATCH)
    queries_by_cell = dict(_group_by_cell(queries.cells))
    for cell, members in _group_by_cell(targets.cells[:, :1]):
        if cell in queries_by_cell:
            vectors, ids = targets.vectors[members], targets.ids[members]
            components, query_indices = target_components[members], queries_by_cell[cell]
            for batch_indices, scores in _compute_scores(queries.vectors, query_indices, vectors):
                _insert_matches(matches, batch_indices, scores, ids, query_components, components)
    return matches


def merge_matches(*matches: np.ndarray) -> np.ndarray:
    """Return the k largest of each row of several (n, k) arrays of packed `matches`, descending."""
    k = matches[0].shape[1]
    return np.sort(np.hstack(matches), axis=1)[:, ::-1][:, :k].copy()


def unpack_matches(matches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosines and target ids of `matches`. A missing match has a cosine far below -1."""
    return (matches >> 32) / _VECTOR_NORM**2, _ID_MASK - (matches & _ID_MASK)


def _group_by_cell(cells: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Return each distinct value of the 2-D array `cells`, with the indices of its rows."""
    order = np.argsort(cells, axis=None)
    distinct_cells, starts = np.unique(cells.ravel()[order], return_index=True)
    return zip(distinct_cells.tolist(), np.split(order // cells.shape[1], starts)[1:], strict=True)


def _compute_scores(
    queries: np.ndarray, query_indices: np.ndarray, targets: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of `query_indices`, with the dot products of those `queries` and `targets`."""
    target_columns = targets.astype(np.float32).T
    for batch in make_batch_slices(len(query_indices), max(16, _SCORE_BATCH_SIZE // len(targets))):
        batch_indices = query_indices[batch]
        yield batch_indices, queries[batch_indices].astype(np.float32) @ target_columns


@kernel
def _insert_matches(
    matches: np.ndarray,
    query_indices: np.ndarray,
    scores: np.ndarray,
    target_ids: np.ndarray,
    query_components: np.ndarray,
    target_components: np.ndarray,
) -> None:
    """Insert the highest of `scores[i]` into the descending row `matches[query_indices[i]]`."""
    last_rank = matches.shape[1] - 1
    for i in range(len(query_indices)):
        query = query_indices[i]
        min_score = np.float32(matches[query, last_rank] >> 32)
        for j in range(scores.shape[1]):
            if scores[i, j] < min_score or target_components[j] == query_components[query]:
                continue
            match = (np.int64(scores[i, j]) << 32) + _ID_MASK - target_ids[j]
            if match > matches[query, last_rank]:
                rank = last_rank
                while rank > 0 and matches[query, rank - 1] < match:
                    matches[query, rank] = matches[query, rank - 1]
                    rank -= 1
                matches[query, rank] = match
                min_score = np.float32(matches[query, last_rank] >> 32)
