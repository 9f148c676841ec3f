"""The SVM kernels, and the parameter grid that training searches for each."""

from typing import NamedTuple

import numpy as np

from foveal import distances
from foveal.primitives.batching import make_batch_slices

#: Kernel values are computed in tiles of this side length, so that the element-wise passes after
#: the matrix product stay in the CPU cache. A power of two would map the rows of a tile to the same
#: cache lines.
TILE_SIZE = 432


class ParameterGrid(NamedTuple):
    """The values of the kernel's γ and of the SVM's C (the cost) to search, both ascending."""

    gammas: tuple[float, ...]
    costs: tuple[float, ...]


#: Every feature space has the same total variance, so one grid per kernel suits all descriptors.
PARAMETER_GRIDS = {
    "poly": ParameterGrid(gammas=(0.5, 2.0), costs=(0.25, 1.0, 4.0)),
    "linear": ParameterGrid(gammas=(1.0,), costs=(1.0, 4.0, 16.0)),
    "rbf": ParameterGrid(gammas=(0.5, 1.0), costs=(1.0, 4.0, 16.0)),
    "chi2": ParameterGrid(gammas=(1.0, 2.0), costs=(1.0, 4.0, 16.0)),
}


class Kernel(NamedTuple):
    """A kernel function K(x, y).

    Attributes
    ----------
    name : str
        `poly` is (γ x·y + 1)³, `linear` is x·y, `rbf` is exp(−γ ‖x − y‖²) and `chi2` is
        exp(−γ χ²(x, y)).
    gamma : float
        The parameter γ.
    """

    name: str
    gamma: float

    def compute_matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the (n, m) float32 kernel values of float32 `left` (n, d) and `right` (m, d)."""
        if self.name == "chi2":
            values = distances.kernels.compute_pairwise_distances(left, right, "chi2")
        else:
            values = left @ right.T
        if self.name == "linear":
            return values
        if self.name == "poly":
            values *= self.gamma
            values += 1
            values *= np.square(values)
            return values
        if self.name == "rbf":
            values *= -2
            values += np.vecdot(left, left)[:, None]
            values += np.vecdot(right, right)
        values *= -self.gamma
        return np.exp(values, out=values)

    def compute_weighted_sums(
        self, features: np.ndarray, support_vectors: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return `compute_matrix(features, support_vectors) @ weights`, accumulated in float64."""
        sums = np.zeros((len(features), *weights.shape[1:]))
        for tile in make_batch_slices(len(support_vectors), TILE_SIZE):
            sums += self.compute_matrix(features, support_vectors[tile]) @ weights[tile]
        return sums
