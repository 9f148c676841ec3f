"""Sparse distance kernels: the distances of an explicit list of (query, item) pairs.

These kernels compute the same three metrics as `foveal.distances.kernels`, but cannot share its
loops. The dense kernels vectorize across items: one step computes 4 × 128 pairs from packed panels.
Here each query has its own few items, so 511 of those 512 results would typically be unused, or
the items would have to be packed again for each query. These kernels instead read row-major
vectors in place and vectorize across dimensions. The two agree to within rounding errors.

In each kernel, q is a query vector and x is an item vector.
"""

import numpy as np

from foveal.distances.kernels import make_read_only_float32
from foveal.primitives.jit import kernel

# This is added to each chi-square denominator, to avoid 0 / 0 where both bins are empty.
_EPSILON = np.float32(1e-30)


def compute_pair_distances(
    queries: np.ndarray, items: np.ndarray, pairs: np.ndarray, metric: str
) -> np.ndarray:
    """Compute the distance from `queries[i]` to `items[j]` for each column (i, j) of `pairs`.

    Identical vectors are at exactly equal distances, regardless of their indices.

    Parameters
    ----------
    queries : (queries, size) ndarray
    items : (items, size) ndarray
    pairs : (2, pairs) integer ndarray
    metric : {"chi2", "l2", "cosine"}

    Returns
    -------
    (pairs,) float32 ndarray
    """
    output = np.empty(pairs.shape[1], np.float32)
    _KERNELS[metric](make_read_only_float32(queries), make_read_only_float32(items), pairs, output)
    return output


@kernel
def _fill_chi2(queries: np.ndarray, items: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    for pair in range(len(out)):
        q, x = queries[pairs[0, pair]], items[pairs[1, pair]]
        total = np.float32(0)
        for i in range(len(q)):
            total += (q[i] - x[i]) * (q[i] - x[i]) / (q[i] + x[i] + _EPSILON)
        out[pair] = total


@kernel
def _fill_l2(queries: np.ndarray, items: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    for pair in range(len(out)):
        q, x = queries[pairs[0, pair]], items[pairs[1, pair]]
        total = np.float32(0)
        for i in range(len(q)):
            total += (q[i] - x[i]) * (q[i] - x[i])
        out[pair] = np.sqrt(total)


@kernel
def _fill_cosine(
    queries: np.ndarray, items: np.ndarray, pairs: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        q, x = queries[pairs[0, pair]], items[pairs[1, pair]]
        q_dot_x = q_dot_q = x_dot_x = np.float32(0)
        for i in range(len(q)):
            q_dot_x += q[i] * x[i]
            q_dot_q += q[i] * q[i]
            x_dot_x += x[i] * x[i]
        norm_product = np.sqrt(np.float64(q_dot_q) * np.float64(x_dot_x))
        out[pair] = max(1 - q_dot_x / norm_product, 0) if norm_product > 0 else 1


_KERNELS = {"chi2": _fill_chi2, "l2": _fill_l2, "cosine": _fill_cosine}
