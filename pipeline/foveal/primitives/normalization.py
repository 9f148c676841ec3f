"""Scaling of vectors to unit length."""

import numpy as np


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row of an (n, d) array to unit L2 norm. A row of zeros stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)
