"""Saliency from a hierarchy of merged regions, after the saliency tree, ST (Liu et al. 2014).

This module follows the stages of Liu, Zou and Le Meur, but its formulas are a reconstruction.
Superpixels replace the gPb contour map, and the last stage weights all neighbors equally.
"""

import numpy as np

from foveal.primitives.jit import kernel
from foveal.saliency.frame import inside_frame
from foveal.saliency.maps import normalize_range
from foveal.saliency.palette import quantize_lab
from foveal.saliency.regions.regions import Regions, compute_distances, compute_intersections
from foveal.saliency.regions.superpixels import superpixels
from foveal.saliency.regions.union_find import merge_nodes, sort_edges
from foveal.saliency.scene import Scene

SUPERPIXEL_COUNT = 200
PRIOR_SCALES = (10, 20, 40)  # The object prior averages segmentations with these `scale` values.
LAB_LEVEL_COUNT = 14  # Each Lab channel is quantized to this many levels.
BORDER_PENALTY = 8


@inside_frame()
def detect(scene: Scene) -> np.ndarray:
    """Score the superpixels of `scene`, and refine the scores by the tree and by pixel color."""
    regions = scene.shared(superpixels, SUPERPIXEL_COUNT)
    codes = quantize_lab(scene, LAB_LEVEL_COUNT)
    histograms = regions.compute_histograms(codes, codes.max() + 1)
    scores = _compute_regional_saliency(regions, histograms)
    scores = normalize_range(scores + _compute_ancestor_saliency(regions, histograms, scores))

    # A pixel gets the mean score of its region and the adjacent regions, weighted by the frequency
    # of its color in each of them.
    neighborhoods = regions.adjacency_mask + np.eye(regions.count, dtype=np.float32)
    weighted_sums = neighborhoods @ (histograms * scores[:, None])
    color_scores = weighted_sums / (neighborhoods @ histograms + 1e-9)
    return normalize_range(color_scores.take(regions.labels * histograms.shape[1] + codes))


def _compute_regional_saliency(regions: Regions, histograms: np.ndarray) -> np.ndarray:
    """Combine each region's global contrast, spatial compactness and object prior."""
    proximity = 1 - compute_distances(regions.centroids, regions.centroids) / np.float32(2**0.5)
    # Multiplying by `smoothing` averages a value over nearby regions with similar histograms.
    smoothing = compute_intersections(histograms) * proximity
    smoothing /= smoothing.sum(axis=1, keepdims=True)
    contrast = smoothing @ normalize_range((proximity * regions.color_distances) @ regions.areas)
    center_distances = np.linalg.norm(regions.centroids, axis=1)
    compactness = smoothing @ (1 - normalize_range(smoothing @ center_distances))
    prior = _compute_object_prior(regions)
    return normalize_range(np.sqrt(contrast * prior * (smoothing @ prior)) * compactness**2)


def _compute_object_prior(regions: Regions) -> np.ndarray:
    """Return a prior that is low in coarse regions with much of their perimeter on the border."""
    edges, lengths = regions.boundaries
    sorted_edges, weights = sort_edges(edges, regions.color_distances[edges[0], edges[1]])
    prior = np.zeros(regions.count, np.float32)
    for scale in PRIOR_SCALES:
        labels = merge_nodes(np.ones(regions.count), sorted_edges, weights, scale)
        border_lengths = np.bincount(labels, regions.border_counts.sum(axis=1))
        cut_lengths = np.tile(np.where(labels[edges[0]] != labels[edges[1]], lengths, 0), 2)
        inner_lengths = np.bincount(labels[edges].ravel(), cut_lengths, len(border_lengths))
        prior += np.exp(-BORDER_PENALTY * border_lengths / (border_lengths + inner_lengths))[labels]
    return prior / len(PRIOR_SCALES)


def _compute_ancestor_saliency(
    regions: Regions, histograms: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return, for each leaf, the saliency of its ancestor of highest center-surround contrast."""
    # A binary tree with N leaves has N − 1 internal nodes, which are appended to the arrays.
    leaf_data = regions.areas, scores, histograms
    areas, scores, histograms = (np.append(rows, np.zeros_like(rows[1:]), 0) for rows in leaf_data)
    parents, contrasts = _build_tree(regions.boundaries[0].copy(), areas, scores, histograms)
    _propagate_to_leaves(parents, contrasts, scores)
    return scores[: regions.count]


@kernel
def _build_tree(
    edges: np.ndarray, areas: np.ndarray, scores: np.ndarray, histograms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Build a binary tree by repeatedly merging the most similar adjacent nodes, small ones first.

    This fills the internal nodes' entries of `areas`, `scores` and `histograms`, and overwrites
    `edges`. It returns each node's parent and center-surround contrast, which is 0 for a leaf.
    """
    node_count, total_area = len(areas), areas.sum()
    parents, contrasts = np.zeros(node_count, np.int64), np.zeros(node_count, np.float32)
    # Only the first `edge_count` edges are valid. The graph is connected, so at least one remains
    # until the root is built.
    edge_count, max_area = edges.shape[1], 0.001 * total_area
    similarities, last_linked_to = np.empty(edge_count, np.float32), np.zeros(node_count, np.int64)
    for edge in range(edge_count):
        similarities[edge] = _compare_nodes(histograms, scores, edges[0, edge], edges[1, edge])
    for node in range((node_count + 1) // 2, node_count):
        selected_edge, max_similarity = -1, -1.0
        while selected_edge < 0:
            for edge in range(edge_count):
                smaller_area = min(areas[edges[0, edge]], areas[edges[1, edge]])
                if similarities[edge] > max_similarity and smaller_area < max_area:
                    selected_edge, max_similarity = edge, similarities[edge]
            max_area += 0.02 * total_area if selected_edge < 0 else 0.0
        left, right = edges[0, selected_edge], edges[1, selected_edge]
        parents[left] = parents[right] = node
        areas[node] = areas[left] + areas[right]
        weight = areas[left] / areas[node]
        scores[node] = weight * scores[left] + (1 - weight) * scores[right]
        for i in range(histograms.shape[1]):
            histograms[node, i] = weight * histograms[left, i] + (1 - weight) * histograms[right, i]

        # Redirect the children's edges to the new node, and remove self-loops and duplicates.
        difference_sum, weight_sum = 0.0, 1e-9
        for edge in range(edge_count - 1, -1, -1):
            child, neighbor = edges[0, edge], edges[1, edge]
            if neighbor in (left, right):
                child, neighbor = neighbor, child
            elif child != left and child != right:
                continue
            if neighbor in (left, right) or last_linked_to[neighbor] == node:
                edge_count -= 1
                edges[0, edge], edges[1, edge] = edges[0, edge_count], edges[1, edge_count]
                similarities[edge] = similarities[edge_count]
            else:
                last_linked_to[neighbor], edges[0, edge], edges[1, edge] = node, node, neighbor
                similarities[edge] = _compare_nodes(histograms, scores, node, neighbor)
                difference_sum += np.log(1 + areas[neighbor]) * (scores[node] - scores[neighbor])
                weight_sum += np.log(1 + areas[neighbor])
        contrasts[node] = scores[node] * difference_sum / weight_sum
    return parents, contrasts


@kernel
def _compare_nodes(histograms: np.ndarray, scores: np.ndarray, node_a: int, node_b: int) -> float:
    """Return the nodes' histogram intersection, times one minus their difference in saliency."""
    intersection = np.float32(0)
    for i in range(histograms.shape[1]):
        intersection += min(histograms[node_a, i], histograms[node_b, i])
    return intersection * (1 - abs(scores[node_a] - scores[node_b]))


@kernel
def _propagate_to_leaves(parents: np.ndarray, contrasts: np.ndarray, scores: np.ndarray) -> None:
    """Copy each node's score from its ancestor of highest contrast, if higher than the node's.

    The root is excluded, because it covers the whole image.
    """
    root = len(parents) - 1
    for node in range(root - 1, -1, -1):
        parent = parents[node]
        if parent != root and contrasts[parent] > contrasts[node]:
            contrasts[node], scores[node] = contrasts[parent], scores[parent]
