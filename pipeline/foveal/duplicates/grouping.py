"""Grouping of verified duplicates, and the choice of the item to keep.

The n nodes of the duplicate graph are the integers from 0 to n - 1. Its edges are an (m, 2) array
of the pairs that were verified as duplicates. Bars are the uniform borders of an image, such as
those of letterboxing.
"""

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array

# Bars are detected to within a pixel or two. Content fractions that differ by less than this are
# treated as equal, so that the detection error does not decide which duplicate is the largest.
_CONTENT_FRACTION_TOLERANCE = 0.06
# An exponent above 1 ranks a padded image below the unpadded one even if bars are underestimated.
_BAR_PENALTY_EXPONENT = 1.2


def label_components(node_count: int, pairs: np.ndarray) -> np.ndarray:
    """Return the int64 label of the connected component of each node, given the edges `pairs`."""
    return csgraph.connected_components(_build_graph(node_count, pairs))[1].astype(np.int64)


def rank_representatives(pairs: np.ndarray, color_mask: np.ndarray) -> np.ndarray:
    """Return the nodes in order of preference as the representative of a group.

    The nodes in the (n,) `color_mask` come first, because a gray representative would join images
    of different hues. Then a node that occurs in more `pairs` is preferred.
    """
    degrees = np.bincount(pairs.ravel(), minlength=len(color_mask))
    return np.lexsort((-degrees, ~color_mask))


def find_first_members(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return for each index i the first index j in `order` such that `labels[j] == labels[i]`."""
    distinct_labels, first_ranks = np.unique(labels[order], return_index=True)
    return order[first_ranks][np.searchsorted(distinct_labels, labels)]


def assign_representatives(pairs: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Divide the graph into groups by greedy star clustering.

    Parameters
    ----------
    pairs : (m, 2) int array
        The edges.
    order : (n,) int array
        All nodes, in the order of `rank_representatives`. Each node that is still unassigned
        becomes the representative of its unassigned neighbors.

    Returns
    -------
    (n,) int array
        The representative of each node, which is the node itself or a direct neighbor. Groups are
        not transitive: a chain of pairs does not put its two ends in one group.
    """
    graph, representatives = _build_graph(len(order), pairs), np.arange(len(order))
    unassigned_mask = np.diff(graph.indptr) > 0
    for node in order[unassigned_mask[order]].tolist():
        if unassigned_mask[node]:
            neighbors = graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
            representatives[neighbors[unassigned_mask[neighbors]]] = node
            unassigned_mask[neighbors] = unassigned_mask[node] = False
    return representatives


def compute_content_areas(
    groups: np.ndarray,
    shapes: np.ndarray,
    fractions: np.ndarray,
    uniform_background_mask: np.ndarray,
) -> np.ndarray:
    """Compute the area of each image, without the bars that were added to it.

    Only the part of the bars that exceeds the smallest bars in the image's group counts as added.

    Parameters
    ----------
    groups : (n,) int array
        The group of each image.
    shapes : (n, 2) int array
        The height and width of each image, in pixels.
    fractions : (n, 2) array
        The fractions of the height and of the width that are not bars.
    uniform_background_mask : (n,) bool array
        True where the detected bars may be part of a uniform background.

    Returns
    -------
    (n,) float array
        The area in pixels, with a small penalty for added bars.
    """
    order = np.argsort(-fractions.prod(axis=1), kind="stable")
    # Images of the same group and shape have the same label.
    _, shape_labels = np.unique(np.column_stack([groups, shapes]), axis=0, return_inverse=True)
    reference = fractions[find_first_members(shape_labels.ravel(), order)]
    close_mask = np.abs(fractions - reference) < _CONTENT_FRACTION_TOLERANCE
    fractions = np.where(close_mask, reference, fractions)
    fractions /= fractions[find_first_members(groups, order)]
    # More uniform background along both axes means that an image is less cropped, not that it is
    # padded. Only the excess along one axis counts as bars.
    axis_ratios = fractions.min(axis=1) / fractions.max(axis=1)
    area_fractions = np.where(uniform_background_mask, axis_ratios, fractions.prod(axis=1))
    return shapes.prod(axis=1) * area_fractions**_BAR_PENALTY_EXPONENT


def _build_graph(node_count: int, pairs: np.ndarray) -> csr_array:
    """Return the symmetric adjacency matrix of `pairs`."""
    edges = np.vstack([pairs, pairs[:, ::-1]])
    return coo_array((np.ones(len(edges), bool), tuple(edges.T)), (node_count, node_count)).tocsr()
