"""An unoptimized float64 implementation of the documented distance, and assertions that use it."""

import numpy as np

_QUERY_BATCH_SIZE = 16


def compute_reference_block_distances(queries, items, metric):
    """Return the (queries, items) distances between each query vector q and item vector x."""
    q, x = np.asarray(queries, float)[:, None], np.asarray(items, float)[None]
    if metric == "chi2":
        return ((q - x) ** 2 / np.where(q + x > 0, q + x, 1)).sum(axis=2)
    if metric == "l2":
        return np.linalg.norm(q - x, axis=2)
    norm_products = np.linalg.norm(q, axis=2) * np.linalg.norm(x, axis=2)
    return 1 - (q * x).sum(axis=2) / np.where(norm_products > 0, norm_products, 1)


def compute_reference_fused_distances(query_blocks, item_blocks, block_specs):
    """Return the (queries, items) fused distances.

    `query_blocks` and `item_blocks` map block names to matrices. Each of `block_specs` has the keys
    `name`, `distance` and `weight`, like the elements of `Index.info()["blocks"]`.
    """
    fused_distances = 0
    for spec in block_specs:
        if not spec["weight"]:
            continue
        queries, items = query_blocks[spec["name"]], item_blocks[spec["name"]]
        batches = np.array_split(queries, len(queries) // _QUERY_BATCH_SIZE + 1)
        distances = np.vstack(
            [compute_reference_block_distances(batch, items, spec["distance"]) for batch in batches]
        )
        means = distances.mean(axis=1, keepdims=True)
        stds = np.maximum(distances.std(axis=1, keepdims=True), 1e-3)
        fused_distances = fused_distances + spec["weight"] * (distances - means) / stds
    return fused_distances


def read_contents(index):
    """Return the sorted ids of `index`, and a dict of each block's matrix in the same order."""
    names = [block.name for block in index.recipe.blocks]
    table = index.table(["id", *names]).sort_by("id")
    return table["id"].to_pylist(), {name: np.array(table[name].to_pylist()) for name in names}


def assert_same_contents(left_index, right_index):
    """Assert that two indexes have the same ids, and the same blocks to within 1e-4."""
    left_ids, left_blocks = read_contents(left_index)
    right_ids, right_blocks = read_contents(right_index)
    assert left_ids == right_ids
    for name, matrix in left_blocks.items():
        np.testing.assert_allclose(matrix, right_blocks[name], atol=1e-4)


def assert_neighbors_match_reference(table, index, k, query_index=None, block_specs=None):
    """Assert that `table` has the `k` nearest items of `index` for each item of `query_index`.

    By default, the queries are the items of `index`, and `block_specs` are the blocks of `index`.
    """
    ids, item_blocks = read_contents(index)
    query_ids, query_blocks = (
        (ids, item_blocks) if query_index is None else read_contents(query_index)
    )
    expected = compute_reference_fused_distances(
        query_blocks, item_blocks, block_specs or index.info()["blocks"]
    )
    if query_index is None:
        np.fill_diagonal(expected, np.inf)
    k = min(k, len(ids) - 1 if query_index is None else len(ids))
    table = table.sort_by([("query_id", "ascending"), ("rank", "ascending")])
    assert table["query_id"].to_pylist() == np.repeat(query_ids, k).tolist()
    assert table["rank"].to_pylist() == list(range(1, k + 1)) * len(query_ids)
    neighbor_indices = np.searchsorted(ids, table["neighbor_id"].to_pylist()).reshape(-1, k)
    actual = table["distance"].to_numpy().reshape(-1, k)
    assert all(len(set(row)) == k for row in neighbor_indices)
    np.testing.assert_allclose(actual, np.take_along_axis(expected, neighbor_indices, 1), atol=1e-3)
    np.testing.assert_allclose(actual, np.sort(expected, axis=1)[:, :k], atol=1e-3)
