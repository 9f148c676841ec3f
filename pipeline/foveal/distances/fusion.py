"""Z-normalized fusion of block distances (Chen et al., equation 6), and top-k selection.

The fused distance from a query to an item is the sum over all blocks of w (d − μ) / max(σ, 0.001).
Here w is the block's weight, d is the block distance, and μ and σ are the mean and the standard
deviation of the query's block distances to all items.
"""

from typing import NamedTuple, Self

import numpy as np

#: The lower limit on σ. It prevents a nearly constant block from amplifying rounding errors.
MIN_STD = 1e-3


class Fusion(NamedTuple):
    """The parameters that combine each query's block distances into one fused distance."""

    means: np.ndarray  #: (queries, blocks) float64: μ
    scales: np.ndarray  #: (queries, blocks) float64: w / max(σ, MIN_STD)

    @classmethod
    def from_sums(
        cls, item_count: int, sums: np.ndarray, square_sums: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Compute the parameters from running sums.

        Parameters
        ----------
        item_count : int
            The number of items that were summed over.
        sums, square_sums : (queries, blocks) float64 ndarray
            The sums of the block distances and of their squares.
        weights : (blocks,) ndarray
            The non-negative block weights.
        """
        means = sums / item_count
        stds = np.sqrt(np.maximum(square_sums / item_count - means * means, 0))
        return cls(means, weights / np.maximum(stds, MIN_STD))

    @classmethod
    def from_distances(cls, distances: np.ndarray, weights: np.ndarray) -> Self:
        """Compute the parameters from (queries, blocks, items) `distances` and block `weights`."""
        sums = distances.sum(axis=2, dtype=np.float64)
        square_sums = np.einsum("qbi,qbi->qb", distances, distances, dtype=np.float64)
        return cls.from_sums(distances.shape[2], sums, square_sums, weights)

    @property
    def offsets(self) -> np.ndarray:
        """The constant term Σ w μ / σ of each query, which the fused distance subtracts."""
        return (self.means * self.scales).sum(axis=1)

    def select_queries(self, query_indices: np.ndarray | slice) -> "Fusion":
        """Return the parameters of the queries at `query_indices`."""
        return Fusion(self.means[query_indices], self.scales[query_indices])

    def fuse_distances(self, distances: np.ndarray) -> np.ndarray:
        """Return (queries, items) float64 fused distances of (queries, blocks, items) inputs."""
        query_count, block_count, item_count = distances.shape
        # A matrix product could round two identical items differently, which would break ties.
        fused = np.zeros((query_count, item_count))
        for block in range(block_count):
            fused += distances[:, block] * self.scales[:, block, None]
        fused -= self.offsets[:, None]
        return fused

    def compute_contributions(self, distances: np.ndarray) -> np.ndarray:
        """Return the terms w (d − μ) / σ for the (queries, blocks) `distances` to one item each."""
        return (distances - self.means) * self.scales


def select_top_k_with_ties(
    distances: np.ndarray, k: int, prefer_first_ties: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Select the `k` smallest finite values of each row, and all values that tie with them.

    Parameters
    ----------
    distances : (queries, items) ndarray
        A value of positive infinity is never selected.
    k : int
        The number of values per row, not counting ties. It is at least 1.
    prefer_first_ties : bool
        Whether the columns are already in tie-breaking order. If so, and ties more than double the
        result, only the first `k` values that equal a row's k-th smallest are selected.

    Returns
    -------
    query_indices, item_indices : ndarray
        The row and the column of each selected value, in row-major order.
    """
    query_count, item_count = distances.shape
    selected_mask = distances < np.inf
    if k < item_count:
        kth_distances = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
        selected_mask &= distances <= kth_distances
        if prefer_first_ties and np.count_nonzero(selected_mask) > 2 * k * query_count:
            tie_mask = distances == kth_distances
            selected_mask &= ~tie_mask | (tie_mask.cumsum(axis=1, dtype=np.int32) <= k)
    return np.divmod(np.flatnonzero(selected_mask), item_count)
