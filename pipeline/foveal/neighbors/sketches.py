"""Sketches: low-dimensional vectors for the approximate search for neighbors.

Their squared Euclidean distance approximates the weighted sum of the block distances.

Each block is first embedded in Euclidean space: a histogram by its square root (the Hellinger
embedding), a `cosine` block as a unit vector, and an `l2` block unchanged. The embedded blocks are
scaled, concatenated and reduced by principal component analysis (PCA).
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from foveal.distances.fusion import MIN_STD, Fusion
from foveal.primitives.batching import make_batch_slices
from foveal.primitives.normalization import normalize_rows

_SHORT_SKETCH_SIZE, _LONG_SKETCH_SIZE = 128, 256
# Short sketches are used if they retain at least this fraction of the variance.
_MIN_EXPLAINED_VARIANCE = 0.9
_ROW_BATCH_SIZE = 1024


class SketchProjection(NamedTuple):
    """The fitted mapping from an item's blocks to its sketch."""

    metrics: tuple[str, ...]  #: The name of each block's distance.
    block_factors: np.ndarray  #: (blocks,) float32: the multiplier of each embedded block
    mean: np.ndarray  #: (dimensions,) float32
    matrix: np.ndarray  #: (dimensions, sketch size) float32

    @classmethod
    def from_sample(
        cls, blocks: Sequence[np.ndarray], metrics: Sequence[str], fusion: Fusion
    ) -> Self:
        """Fit the projection to a sample of the items.

        Parameters
        ----------
        blocks : sequence of (items, size) ndarray
            The blocks of the sample.
        metrics : sequence of {"chi2", "l2", "cosine"}
            The distance of each block.
        fusion : Fusion
            The `means` and `scales` of each block distance, for a sample of queries. Their medians
            scale the blocks.
        """
        means, scales = np.median(fusion.means, axis=0), np.median(fusion.scales, axis=0)
        # A slope is the derivative of a block distance with respect to the squared distance of the
        # embeddings, between neighbors. For `l2` that is 1 / (2 d), where the distance d between
        # neighbors is assumed to be half the mean distance.
        slopes = [
            {"chi2": 1.8, "cosine": 0.5, "l2": 1 / max(mean_distance, MIN_STD)}[metric]
            for metric, mean_distance in zip(metrics, means, strict=True)
        ]
        block_factors = np.sqrt(scales * slopes / scales.max()).astype(np.float32)
        vectors = _embed_blocks(blocks, metrics, block_factors)
        mean = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        vectors -= mean
        return cls(tuple(metrics), block_factors, mean, _fit_rotated_pca(vectors))

    def compute_sketches(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (items, sketch size) float32 sketches of `blocks`, each (items, size)."""
        sketches = np.empty((len(blocks[0]), self.matrix.shape[1]), np.float32)
        for batch in make_batch_slices(len(sketches), _ROW_BATCH_SIZE):
            batch_blocks = [block[batch] for block in blocks]
            vectors = _embed_blocks(batch_blocks, self.metrics, self.block_factors)
            vectors -= self.mean
            np.matmul(vectors, self.matrix, out=sketches[batch])
        return sketches


def _embed_blocks(
    blocks: Sequence[np.ndarray], metrics: Sequence[str], block_factors: np.ndarray
) -> np.ndarray:
    """Return the concatenated Euclidean embeddings of `blocks`, scaled by `block_factors`."""
    vectors = np.hstack(blocks, dtype=np.float32)
    views = np.hsplit(vectors, np.cumsum([block.shape[1] for block in blocks[:-1]], dtype=int))
    for view, metric, factor in zip(views, metrics, block_factors, strict=True):
        if metric == "chi2":
            np.sqrt(view, out=view)
        np.multiply(normalize_rows(view) if metric == "cosine" else view, factor, out=view)
    return vectors


def _fit_rotated_pca(centered_vectors: np.ndarray) -> np.ndarray:
    """Return the leading principal axes, multiplied by a random rotation.

    The rotation equalizes the variances of the coordinates, which are all quantized to four bits.
    """
    variances, axes = np.linalg.eigh(centered_vectors.T @ centered_vectors)
    size = _LONG_SKETCH_SIZE
    if variances[-_SHORT_SKETCH_SIZE:].sum() >= _MIN_EXPLAINED_VARIANCE * variances.sum():
        size = _SHORT_SKETCH_SIZE
    axes = axes[:, -size:]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size))).Q
    return (axes @ rotation[: axes.shape[1]]).astype(np.float32)
