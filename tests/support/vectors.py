"""Indexes of synthetic clustered vectors, for tests that need many items but no images."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import foveal

RECIPE = """
blocks = [
    { name = "h", descriptor = "hue", bins = 13, weight = 2, concepts = true },
    { name = "s", descriptor = "saturation", bins = 6 },
    { name = "m", descriptor = "cm", grid = 1, weight = 0.5, concepts = true },
    { name = "g", descriptor = "gamma", grid = 3, distance = "cosine" },
]
"""
_CLUSTER_COUNT = 7


def make_clustered_vectors(item_count, seed=0):
    """Return ids of the form `c<cluster>/<number>`, and a matrix for each block of `RECIPE`."""
    rng = np.random.default_rng(seed)
    clusters = rng.integers(0, _CLUSTER_COUNT, item_count)

    def make_vectors(size):
        centers = rng.gamma(0.4, 1, (_CLUSTER_COUNT, size))
        return centers[clusters] + rng.gamma(0.3, 0.6, (item_count, size))

    def make_histograms(size):
        counts = make_vectors(size)
        counts[rng.random(counts.shape) >= 0.8] = 0
        counts[:, 0] += 1e-3  # This prevents an empty histogram.
        return counts / counts.sum(axis=1, keepdims=True)

    numbers = rng.permutation(item_count)
    ids = [f"c{cluster}/{number:05d}" for cluster, number in zip(clusters, numbers, strict=True)]
    blocks = {
        "h": make_histograms(13),
        "s": make_histograms(6),
        "m": make_vectors(9) - 1,
        "g": make_vectors(9),
    }
    return ids, blocks


def make_vector_table(ids, blocks):
    """Return a table with the column `id` and a list column for each matrix of `blocks`."""
    columns = {name: list(np.float32(matrix)) for name, matrix in blocks.items()}
    return pa.table({"id": ids} | columns)


def make_vector_index(directory, ids, blocks):
    """Import `ids` and `blocks` with `RECIPE` into `directory / "index"`, and open that index."""
    return import_vectors(directory, make_vector_table(ids, blocks), RECIPE)


def import_vectors(directory, table, recipe):
    """Import `table` with the TOML text `recipe` into `directory / "index"`, and open it."""
    directory.mkdir(exist_ok=True)
    (directory / "recipe.toml").write_text(recipe)
    pq.write_table(table, directory / "vectors.parquet")
    foveal.import_table(
        directory / "vectors.parquet", directory / "index", directory / "recipe.toml"
    )
    return foveal.open(directory / "index")
