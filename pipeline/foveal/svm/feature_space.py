"""The concatenation and scaling of descriptor blocks into one feature vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from foveal import distances
from foveal.errors import InvalidInputError

# A smaller standard deviation or norm is rounding error, which scaling must not amplify.
_MIN_DIVISOR = 1e-6
_MAX_CHI2_SAMPLE_SIZE = 256
_MAPPING_BY_DISTANCE = {"l2": "none", "chi2": "sqrt", "cosine": "unit"}
# An embedding is much more discriminative than histograms or moments, which would dilute it at
# equal weight.
_WEIGHT_BY_DISTANCE = {"l2": 1, "chi2": 1, "cosine": 4}


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """The transform from blocks to features: (concatenated mapped blocks − center) × scale.

    Attributes
    ----------
    block_sizes : tuple of int
        The dimension of each block. Their sum is `feature_count`.
    mappings : tuple of str
        The function applied to each block: `none`, `sqrt` or `unit` (scaling to unit L2 norm).
    center, scale : ndarray of float32, shape (feature_count,)
        The offset and the factor of each feature.
    """

    block_sizes: tuple[int, ...]
    mappings: tuple[str, ...]
    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def from_blocks(
        cls, blocks: Sequence[np.ndarray], distance_names: Sequence[str], kernel_name: str
    ) -> Self:
        """Fit the transform that gives the training items zero mean and a total variance of 1.

        Each kind of distance receives a fixed fraction of that variance, which is divided evenly
        among its blocks. For the `chi2` kernel, histograms are neither mapped nor centered, and
        are scaled to a mean χ² distance of 1.

        Parameters
        ----------
        blocks : sequence of ndarray of float32, each of shape (item_count, block_size)
            The blocks of the training items.
        distance_names : sequence of str
            The distance of each block: `l2`, `chi2` or `cosine`.
        kernel_name : str
            The kernel that will be applied to the features.
        """
        if kernel_name == "chi2" and set(distance_names) != {"chi2"}:
            raise InvalidInputError(
                "the chi2 kernel takes histograms only, but the blocks have the distances "
                f"{', '.join(distance_names)}; use `kernel=poly` or select other `blocks=`"
            )
        total_weight = sum(_WEIGHT_BY_DISTANCE[name] for name in set(distance_names))
        mappings, centers, scales = [], [], []
        for block, distance in zip(blocks, distance_names, strict=True):
            fraction = _WEIGHT_BY_DISTANCE[distance] / total_weight / distance_names.count(distance)
            if kernel_name == "chi2":
                mappings.append("none")
                centers.append(np.zeros(block.shape[1]))
                mean_distances = np.full(block.shape[1], _estimate_mean_chi2(block))
                scales.append(fraction * _invert_values(mean_distances))
                continue
            mappings.append(_MAPPING_BY_DISTANCE[distance])
            values = _apply_mapping(block, _MAPPING_BY_DISTANCE[distance])
            variance = values.var(axis=0, dtype=np.float64)
            if distance == "l2":
                # In a small sample some features have a low variance by chance. Without a lower
                # bound they would dominate after standardization.
                clipped_variance = np.maximum(variance, 2 * np.median(variance) / len(values))
                variance = np.where(variance > _MIN_DIVISOR**2, clipped_variance, 0)
            else:
                # All features of the block have the same unit, so their ratios are preserved.
                variance = np.full_like(variance, variance.mean())
            centers.append(values.mean(axis=0, dtype=np.float64))
            scales.append(np.sqrt(fraction / len(variance)) * _invert_values(np.sqrt(variance)))
        return cls(
            tuple(block.shape[1] for block in blocks),
            tuple(mappings),
            np.concatenate(centers, dtype=np.float32),
            np.concatenate(scales, dtype=np.float32),
        )

    def compute_features(
        self, blocks: Sequence[np.ndarray], rows: slice | np.ndarray
    ) -> np.ndarray:
        """Return the (row_count, feature_count) float32 features of the `rows` of `blocks`."""
        mapped_blocks = list(map(_apply_mapping, (block[rows] for block in blocks), self.mappings))
        features = np.hstack(mapped_blocks, dtype=np.float32)
        features -= self.center
        features *= self.scale
        return features


def _apply_mapping(block: np.ndarray, mapping: str) -> np.ndarray:
    if mapping == "sqrt":
        return np.sqrt(np.maximum(block, 0))
    if mapping == "unit":
        # `normalize_rows` rounds differently, which would change the scores of stored models.
        return block * _invert_values(np.sqrt(np.vecdot(block, block)))[:, None]
    return block


def _invert_values(values: np.ndarray) -> np.ndarray:
    """Return the reciprocals of `values`, with 0 for a value of at most `_MIN_DIVISOR`."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > _MIN_DIVISOR)


def _estimate_mean_chi2(histograms: np.ndarray) -> float:
    """Return the mean pairwise χ² distance of an evenly spaced sample of `histograms`."""
    sample = histograms[:: ceil(len(histograms) / _MAX_CHI2_SAMPLE_SIZE)]
    return float(distances.kernels.compute_pairwise_distances(sample, sample, "chi2").mean())
