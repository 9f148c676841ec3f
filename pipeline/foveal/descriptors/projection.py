"""Unsupervised dimensionality reduction by PCA and whitening of nearest-neighbor differences."""

from collections.abc import Mapping

import numpy as np

from foveal.primitives.normalization import normalize_rows

_NEIGHBOR_COUNT = 5
_WHITENING_PASS_COUNT = 2
_SUBSPACE_ITERATION_COUNT = 3
# Each principal axis is divided by its variance raised to this exponent.
_VARIANCE_EXPONENT = 0.1
# The whitening is regularized by an isotropic prior that has the weight of this many images.
_PRIOR_IMAGE_COUNT = 600


def remove_duplicate_rows(vectors: np.ndarray) -> np.ndarray:
    """Return the distinct rows of `vectors` as float32, in order of first occurrence."""
    return np.array(list({row.tobytes(): row for row in vectors}.values()), np.float32)


def fit_projection(
    vectors: np.ndarray, synthetic_vectors: np.ndarray, output_size: int
) -> dict[str, np.ndarray]:
    """Fit an affine projection that preserves what similar images have in common.

    PCA first reduces the vectors to twice `output_size`. Nearest neighbors usually belong to the
    same class, so the directions in which they differ are then scaled down. This is within-class
    whitening, with neighbors in place of class labels.

    Parameters
    ----------
    vectors : (vector_count, input_size) float32 array
        The training vectors.
    synthetic_vectors : (synthetic_count, input_size) float32 array
        Further vectors, which span the directions that a small sample lacks. They are used in the
        PCA but not in the whitening. There may be none.
    output_size : int
        The length of a projected vector.

    Returns
    -------
    dict of str to float32 array
        The (input_size, output_size) "matrix" and the (output_size,) "offset". An index stores
        these arrays, so the keys must not change.
    """
    centered = np.concatenate([vectors, synthetic_vectors])
    mean = centered.mean(axis=0)
    centered -= mean
    axes = _compute_principal_axes(centered, 2 * output_size)
    points = normalize_rows(centered @ axes)
    reduction = np.eye(2 * output_size, output_size, dtype=np.float32)
    for _ in range(_WHITENING_PASS_COUNT):
        whitening = _fit_neighbor_whitening(points[: len(vectors)], reduction)
        whitened = points @ whitening
        reduction = whitening @ _compute_top_eigenpairs(whitened.T @ whitened, output_size)[1]
    matrix = axes @ reduction
    return {"matrix": matrix, "offset": mean @ matrix}


def apply_projection(vectors: np.ndarray, projection: Mapping[str, np.ndarray]) -> np.ndarray:
    """Project each row of `vectors` with a `projection` from `fit_projection`, to unit length."""
    return normalize_rows(vectors @ projection["matrix"] - projection["offset"])


def _compute_principal_axes(centered: np.ndarray, axis_count: int) -> np.ndarray:
    """Return the scaled principal axes as columns. Axes beyond the rank of `centered` are zero."""
    if len(centered) < centered.shape[1]:
        # The Gram matrix is smaller here. The extra 0.5 scales the resulting axes to unit length.
        variances, coefficients = _compute_top_eigenpairs(centered @ centered.T, axis_count)
        axes, exponent = centered.T @ coefficients, 0.5 + _VARIANCE_EXPONENT
    else:
        variances, axes = _compute_top_eigenpairs(centered.T @ centered, axis_count)
        exponent = _VARIANCE_EXPONENT
    rank = int(np.count_nonzero(variances > 1e-5 * variances[0]))
    return np.pad(axes[:, :rank] / variances[:rank] ** exponent, ((0, 0), (0, axis_count - rank)))


def _fit_neighbor_whitening(points: np.ndarray, reduction: np.ndarray) -> np.ndarray:
    """Return the matrix that whitens the differences between `points` and their neighbors.

    The neighbors are found by cosine similarity after multiplying by the matrix `reduction`.
    """
    reduced = normalize_rows(points @ reduction)
    # One extra neighbor is selected, because the nearest neighbor of a point is the point itself.
    nearest_count = min(_NEIGHBOR_COUNT + 1, len(points))
    nearest_indices = np.argpartition(-reduced @ reduced.T, nearest_count - 1)[:, :nearest_count]
    differences = (points[:, None] - points[nearest_indices]).reshape(-1, points.shape[1])
    variances, axes = _compute_top_eigenpairs(differences.T @ differences, points.shape[1])
    return axes / np.sqrt(variances + variances.mean() * _PRIOR_IMAGE_COUNT / len(points) + 1e-6)


def _compute_top_eigenpairs(matrix: np.ndarray, pair_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues of a symmetric `matrix`, and their eigenvectors as columns."""
    # Above this size, subspace iteration is several times faster than a full decomposition.
    if len(matrix) > 3 * pair_count:
        basis = np.random.default_rng(0).standard_normal((len(matrix), pair_count), np.float32)
        for _ in range(_SUBSPACE_ITERATION_COUNT):
            basis = np.linalg.qr(matrix @ (matrix @ basis)).Q
        eigenvalues, eigenvectors = _compute_top_eigenpairs(basis.T @ matrix @ basis, pair_count)
        return eigenvalues, basis @ eigenvectors
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    top_eigenvectors = np.ascontiguousarray(eigenvectors[:, ::-1][:, :pair_count])
    return eigenvalues[::-1][:pair_count], top_eigenvectors
