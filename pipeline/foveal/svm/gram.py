"""The Gram matrix of the training items: cached if it is small enough, else computed on demand."""

from collections.abc import Sequence

import numpy as np

from foveal.primitives.batching import make_batch_slices
from foveal.svm.feature_space import FeatureSpace
from foveal.svm.kernels import TILE_SIZE, Kernel

#: The side length of the largest matrix in memory. It takes 512 MiB in libsvm's float64.
MAX_MATRIX_ROWS = 8192
# Rows of the cached matrix are gathered in batches so small that the copy stays in the CPU cache.
_GATHER_BATCH_SIZE = 12


class GramMatrix:
    """The kernel values between all pairs of selected training items.

    The methods identify an item by its index into `rows`.

    Parameters
    ----------
    kernel : Kernel
        The kernel function.
    feature_space : FeatureSpace
        The transform from blocks to the kernel's input.
    blocks : sequence of ndarray
        The blocks of the whole training set.
    rows : ndarray of int, shape (item_count,)
        The selected rows of `blocks`.

    Attributes
    ----------
    cached_matrix : ndarray of float64, shape (item_count, item_count), or None
        The full matrix, or None if `item_count` exceeds `MAX_MATRIX_ROWS`.
    """

    def __init__(
        self,
        kernel: Kernel,
        feature_space: FeatureSpace,
        blocks: Sequence[np.ndarray],
        rows: np.ndarray,
    ) -> None:
        self.kernel, self.feature_space = kernel, feature_space
        self.blocks, self.rows = blocks, rows
        is_cacheable = len(rows) <= MAX_MATRIX_ROWS
        self.cached_matrix = self._compute_submatrix(slice(None)) if is_cacheable else None

    def compute_features(self, item_indices: slice | np.ndarray) -> np.ndarray:
        """Return the float32 feature vectors of the items at `item_indices`."""
        return self.feature_space.compute_features(self.blocks, self.rows[item_indices])

    def get_covering_matrix(self, item_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a square float64 matrix that covers `item_indices`, and their indices in it."""
        if self.cached_matrix is None:
            return self._compute_submatrix(item_indices), np.arange(len(item_indices))
        return self.cached_matrix, item_indices

    def compute_weighted_sums(self, support_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return Σⱼ weights[j] × K(item support_indices[j], item i) for every item i."""
        if self.cached_matrix is None:
            return self.compute_uncached_sums(self.compute_features(support_indices), weights)
        sums = np.zeros(len(self.rows))
        for batch in make_batch_slices(len(support_indices), _GATHER_BATCH_SIZE):
            sums += weights[batch] @ self.cached_matrix[support_indices[batch]]
        return sums

    def compute_uncached_sums(self, support_vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return Σⱼ weights[j] × K(support_vectors[j], item i) for every item i, from features."""
        sums, weights = np.empty(len(self.rows)), weights.astype(np.float32)
        for tile in make_batch_slices(len(sums), TILE_SIZE):
            features = self.compute_features(tile)
            sums[tile] = self.kernel.compute_weighted_sums(features, support_vectors, weights)
        return sums

    def _compute_submatrix(self, item_indices: slice | np.ndarray) -> np.ndarray:
        features = self.compute_features(item_indices)
        matrix = np.empty((len(features), len(features)))
        # The matrix is symmetric, so only the tiles on and below the diagonal are computed.
        for row_tile in make_batch_slices(len(features), TILE_SIZE):
            for column_tile in make_batch_slices(row_tile.stop, TILE_SIZE):
                values = self.kernel.compute_matrix(features[row_tile], features[column_tile])
                matrix[row_tile, column_tile], matrix[column_tile, row_tile] = values, values.T
        return matrix
