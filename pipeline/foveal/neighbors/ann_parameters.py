"""The parameters of an approximate nearest-neighbor (ANN) search, and their selection by recall."""

from collections import Counter
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

TARGET_RECALL = 0.98
# The lower limits exceed what a collection of near-duplicates needs to reach the target. They
# preserve the recall of the items in such a collection that have no near-duplicate.
_PROBE_COUNTS = 16, 32, 64, 128, 256, 512
_MIN_PROBED_CELL_FRACTION = 0.01
_MIN_CANDIDATE_COUNT, _MAX_CANDIDATE_COUNT = 128, 1024
# If the target is unreachable, a recall this close to the maximum is sufficient.
_RECALL_TOLERANCE = 0.005
# Re-ranking one candidate costs about as much as scanning this many quantized sketches.
_RELATIVE_RERANKING_COST = 250


class AnnSearchParameters(NamedTuple):
    """The settings that trade the speed of a search against its recall."""

    probe_count: int  #: The number of inverted file cells that a query scans.
    candidate_count: int  #: The number of candidates that are re-ranked for a query.

    def estimate_cost(self, cell_size: float) -> float:
        """Return the cost of a query in scanned sketches, for `cell_size` items per cell."""
        return self.probe_count * cell_size + self.candidate_count * _RELATIVE_RERANKING_COST


def make_parameter_grid(k: int, cell_count: int) -> list[AnnSearchParameters]:
    """Return the parameters to try for `k` neighbors and `cell_count` cells, in ascending order."""
    candidate_counts = [max(_MIN_CANDIDATE_COUNT, 2 * k)]
    while candidate_counts[-1] < max(_MAX_CANDIDATE_COUNT, 4 * k):
        candidate_counts.append(2 * candidate_counts[-1])
    min_probe_count = _MIN_PROBED_CELL_FRACTION * cell_count
    probe_counts = {min(count, cell_count) for count in _PROBE_COUNTS if count >= min_probe_count}
    return [AnnSearchParameters(*pair) for pair in product(sorted(probe_counts), candidate_counts)]


def select_cheapest_parameters(
    recalls: Mapping[AnnSearchParameters, float], cell_size: float
) -> AnnSearchParameters:
    """Return the cheapest parameters that reach `TARGET_RECALL` or nearly reach the top recall.

    Parameters
    ----------
    recalls : mapping
        The measured recall, in [0, 1], of each set of parameters.
    cell_size : float
        The mean number of items in a cell.
    """
    min_recall = min(TARGET_RECALL, max(recalls.values()) - _RECALL_TOLERANCE)
    sufficient_parameters = [
        parameters for parameters, recall in recalls.items() if recall >= min_recall
    ]
    return min(sufficient_parameters, key=lambda parameters: parameters.estimate_cost(cell_size))


def compute_recall(exact_distances: np.ndarray, candidate_distances: np.ndarray) -> float:
    """Return the fraction of the exact neighbors that are among a query's k nearest candidates.

    Items are matched by their distances, so equidistant items are interchangeable. A candidate
    matches at most one neighbor.

    Parameters
    ----------
    exact_distances : (queries, k) ndarray
    candidate_distances : (queries, candidates) ndarray
        These are computed in the same way as `exact_distances`, so that ties are exact.
    """
    nearest_distances = np.sort(candidate_distances)[:, : exact_distances.shape[1]]
    hit_count = 0
    for exact, retrieved in zip(exact_distances, nearest_distances, strict=True):
        hit_count += (Counter(exact.tolist()) & Counter(retrieved.tolist())).total()
    return hit_count / exact_distances.size
