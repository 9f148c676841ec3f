"""Merging of graph nodes into components with union-find: the last step of each segmentation."""

from functools import lru_cache

import numpy as np

from foveal.primitives.jit import kernel


@lru_cache(maxsize=16)
def get_grid_edges(height: int, width: int) -> np.ndarray:
    """Return the edges of a 4-connected `height` × `width` grid as (2, E) uint32 flat indices.

    The horizontal edges come first and the vertical edges second, each in raster order.
    """
    indices = np.arange(height * width, dtype=np.uint32).reshape(height, width)
    starts = np.concatenate([indices[:, :-1].ravel(), indices[:-1].ravel()])
    return np.stack([starts, np.concatenate([indices[:, 1:].ravel(), indices[1:].ravel()])])


def compute_grid_distances(image: np.ndarray) -> np.ndarray:
    """Return the Euclidean color distance along each grid edge of an (H, W, 3) float32 `image`."""
    return _compute_edge_distances(image.reshape(-1, 3), get_grid_edges(*image.shape[:2]))


def sort_edges(edges: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort (2, E) `edges` and their (E,) `weights`, which lie in [0, 1000], by increasing weight.

    The sort key is rounded down to 1/64, because NumPy sorts 16-bit integers in linear time.
    """
    order = np.argsort((weights * 64).astype(np.uint16), kind="stable")
    return edges.take(order, axis=1), weights[order]


def merge_nodes(
    sizes: np.ndarray, edges: np.ndarray, weights: np.ndarray, scale: float = 0, min_size: float = 0
) -> np.ndarray:
    """Merge nodes into components by the criterion of Felzenszwalb and Huttenlocher (2004).

    An edge merges two components if, for both of them, its weight is at most the weight of the
    component's last accepted edge plus `scale` divided by the component's size.

    Parameters
    ----------
    sizes : (N,) array
        The positive size of each node.
    edges : (2, E) int array
        The two nodes of each edge. Edges are processed in the given order.
    weights : (E,) array
        The dissimilarity along each edge. With a Boolean array, True marks a boundary.
    scale : float
        Larger values produce larger components. With 0, only edges of weight 0 are accepted.
    min_size : float
        Afterward, a component smaller than this is merged across its first rejected edge.

    Returns
    -------
    (N,) int array
        Consecutive component labels from 0.
    """
    parents, sizes = np.arange(len(sizes), dtype=np.uint32), sizes.astype(np.float32)
    edges, weights = np.ascontiguousarray(edges, np.uint32), np.asarray(weights, np.float32)
    return _run_merges(parents, sizes, scale / sizes, edges, weights, float(scale), float(min_size))


@kernel
def _compute_edge_distances(colors: np.ndarray, edges: np.ndarray) -> np.ndarray:
    distances = np.empty(edges.shape[1], np.float32)
    for edge in range(len(distances)):
        total = np.float32(0)
        for channel in range(3):
            total += (colors[edges[0, edge], channel] - colors[edges[1, edge], channel]) ** 2
        distances[edge] = np.sqrt(total)
    return distances


@kernel
def _run_merges(
    parents: np.ndarray,
    sizes: np.ndarray,
    thresholds: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    scale: float,
    min_size: float,
) -> np.ndarray:
    rejected_edges, rejected_count = np.empty(len(weights), np.uint32), 0
    for edge in range(len(weights)):
        root_a, root_b = _find_root(parents, edges[0, edge]), _find_root(parents, edges[1, edge])
        if root_a == root_b:
            continue
        if weights[edge] <= min(thresholds[root_a], thresholds[root_b]):
            root = _join_trees(parents, sizes, root_a, root_b)
            thresholds[root] = weights[edge] + scale / sizes[root]
        else:
            rejected_edges[rejected_count] = edge
            rejected_count += 1
    for edge in rejected_edges[:rejected_count]:
        root_a, root_b = _find_root(parents, edges[0, edge]), _find_root(parents, edges[1, edge])
        if root_a != root_b and min(sizes[root_a], sizes[root_b]) < min_size:
            _join_trees(parents, sizes, root_a, root_b)
    labels, label_count = np.empty(len(parents), np.intp), 0
    for node in range(len(labels)):  # A parent always has a lower index than its children.
        if parents[node] == node:
            labels[node] = label_count
            label_count += 1
        else:
            labels[node] = labels[parents[node]]
    return labels


@kernel
def _find_root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _join_trees(parents: np.ndarray, sizes: np.ndarray, root_a: int, root_b: int) -> int:
    root, child = min(root_a, root_b), max(root_a, root_b)
    parents[child] = root
    sizes[root] += sizes[child]
    return root
