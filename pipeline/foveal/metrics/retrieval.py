"""Retrieval metrics, computed for many queries at once.

The functions of this module share their parameters:

hit_mask : ndarray of bool, shape (query_count, rank_count)
    Whether the item at each rank is relevant, from rank 1 on. Ranks beyond the last column count
    as not relevant.
relevant_counts : ndarray of int, shape (query_count,)
    The number of items that are relevant to each query, retrieved or not.
depth : int
    The number of ranks to evaluate (K), at least 1.

A metric has shape (query_count,) and float64 values in [0, 1]. The quotient 0/0 is defined as 0.
"""

import numpy as np

from foveal.errors import validate_minimum
from foveal.metrics.average_precision import RankedHits

_RECALL_INTERVAL_COUNT = 10


def compute_hit_mask(distances: np.ndarray, relevant_mask: np.ndarray) -> np.ndarray:
    """Sort each row of `relevant_mask` by ascending distance. The sort is stable.

    Parameters
    ----------
    distances : ndarray of float64, shape (query_count, item_count)
        The distance from each query to each item.
    relevant_mask : ndarray of bool, shape (query_count, item_count)
        Whether each item is relevant to each query.

    Returns
    -------
    hit_mask : ndarray of bool, shape (query_count, item_count)
    """
    # A sort is many times faster than a stable argsort, so each item's index and relevance replace
    # the lowest bits of its distance. Non-negative floats sort like their bit patterns.
    item_count = distances.shape[1]
    sort_keys = (distances - distances.min(axis=1, keepdims=True)).view(np.int64)
    sort_keys &= -2 << item_count.bit_length()
    sort_keys |= 2 * np.arange(item_count)
    sort_keys |= relevant_mask
    sort_keys.sort()
    return (sort_keys & 1).astype(bool)


def compute_precision_at(hit_mask: np.ndarray, depth: int) -> np.ndarray:
    """Return the fraction of the first `depth` ranks of `hit_mask` that are relevant."""
    return _count_hits(hit_mask, depth) / depth


def compute_recall_at(hit_mask: np.ndarray, relevant_counts: np.ndarray, depth: int) -> np.ndarray:
    """Return the hits in the first `depth` ranks of `hit_mask` divided by `relevant_counts`."""
    return _count_hits(hit_mask, depth) / np.maximum(relevant_counts, 1)


def compute_f1_at(hit_mask: np.ndarray, relevant_counts: np.ndarray, depth: int) -> np.ndarray:
    """Return the harmonic mean of the precision and the recall of `hit_mask` at `depth`."""
    return 2 * _count_hits(hit_mask, depth) / (depth + relevant_counts)


def compute_average_precisions(hit_mask: np.ndarray, relevant_counts: np.ndarray) -> np.ndarray:
    """Return the sum of the precisions at the hits of `hit_mask` divided by `relevant_counts`."""
    return RankedHits.from_hit_mask(hit_mask).compute_average_precisions(relevant_counts)


def compute_bounded_average_precision_at(hit_mask: np.ndarray, depth: int) -> np.ndarray:
    """Return AP_K of Chen et al. (equation 8) for `hit_mask`, where K is `depth`.

    AP_K divides by the number of hits in the first K ranks, not by the number of relevant items. A
    single hit at rank 1 scores 1, so AP_K is usually much higher than ordinary AP.
    """
    return compute_average_precisions(hit_mask[:, :depth], _count_hits(hit_mask, depth))


def compute_precision_curves(hit_mask: np.ndarray, relevant_counts: np.ndarray) -> np.ndarray:
    """Return the 11-point interpolated precision-recall curve of each row of `hit_mask`.

    The result has shape (query_count, 11). Column i is the highest precision at a recall of at
    least i/10, where recall is relative to `relevant_counts`.
    """
    hits = RankedHits.from_hit_mask(hit_mask)
    denominators = relevant_counts[hits.query_indices]
    recall_levels = hits.true_positive_counts * _RECALL_INTERVAL_COUNT // denominators
    max_precisions = np.zeros((len(hit_mask), _RECALL_INTERVAL_COUNT + 1))
    np.maximum.at(max_precisions, (hits.query_indices, recall_levels), hits.precisions)
    return np.maximum.accumulate(max_precisions[:, ::-1], axis=1)[:, ::-1]


def _count_hits(hit_mask: np.ndarray, depth: int) -> np.ndarray:
    validate_minimum("k", depth, 1)  # The public interface calls the depth `k`.
    return hit_mask[:, :depth].sum(axis=1)
