"""Segmentation algorithms, region statistics and color quantization."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from skimage import measure

from foveal.saliency.palette import quantize_colors
from foveal.saliency.regions.affinity import compute_affinities
from foveal.saliency.regions.felzenszwalb import segment_by_graph
from foveal.saliency.regions.mean_shift import segment_by_mean_shift
from foveal.saliency.regions.regions import (
    Regions,
    compute_chi_squared,
    compute_distances,
    compute_intersections,
)
from foveal.saliency.regions.superpixels import superpixels
from foveal.saliency.regions.union_find import merge_nodes
from foveal.saliency.scene import Scene
from tests.saliency.images import compute_iou, make_disk_image, make_noise_image

SEGMENTATION_FUNCTIONS = {
    "slic": lambda scene: superpixels(scene, 200),
    "felzenszwalb": lambda scene: segment_by_graph(scene, scene.lab, 0.3, 50, 0.02),
    "mean shift": segment_by_mean_shift,
}


@pytest.mark.parametrize("algorithm", SEGMENTATION_FUNCTIONS)
def test_segmentation_returns_connected_regions_that_follow_object_boundary(algorithm):
    rgb, disk_mask = make_disk_image()
    regions = SEGMENTATION_FUNCTIONS[algorithm](Scene(rgb))
    assert measure.label(regions.labels + 1, connectivity=1).max() == regions.count
    majority_mask = regions.map_to_pixels(regions.compute_means(disk_mask) > 0.5)
    assert compute_iou(majority_mask, disk_mask) > 0.97


def test_superpixels_returns_approximately_requested_count():
    assert 170 < superpixels(Scene(make_disk_image()[0]), 200).count < 230


def test_mean_shift_ignores_pixel_noise():
    assert segment_by_mean_shift(Scene(make_disk_image()[0])).count == 2


@pytest.mark.parametrize(
    ("scale", "min_size", "expected"),
    [(0, 0, [0, 0, 1, 2]), (2, 0, [0, 0, 0, 1]), (100, 0, [0, 0, 0, 0]), (2, 2, [0, 0, 0, 0])],
)
def test_merge_nodes_respects_scale_and_min_size(scale, min_size, expected):
    path_edges, weights = np.array([[0, 1, 2], [1, 2, 3]]), np.array([0, 1, 9])
    assert merge_nodes(np.ones(4), path_edges, weights, scale, min_size).tolist() == expected


def test_regions_computes_statistics_of_small_label_image():
    regions = Regions(Scene(make_noise_image(2, 4)), np.array([[0, 0, 1, 1], [2, 2, 2, 1]]))
    assert regions.areas.tolist() == [2, 3, 3]
    assert regions.compute_means(np.array([[1, 3, 6, 6], [0, 0, 3, 0]])).tolist() == [2, 4, 1]
    edges, lengths = regions.boundaries
    assert (edges.T.tolist(), lengths.tolist()) == ([[0, 1], [0, 2], [1, 2]], [1, 2, 2])
    assert regions.adjacency_mask.tolist() == [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    assert regions.compute_squared_edge_distances(np.array([[0], [1], [3]])).tolist() == [1, 9, 4]
    assert regions.border_counts.tolist() == [[2, 0, 1, 0], [2, 1, 0, 2], [0, 3, 1, 0]]
    assert regions.centroids[0].tolist() == [-0.25, -0.25]
    assert regions.compute_histograms(np.eye(2, 4, dtype=int), 2)[0].tolist() == [0.5, 0.5]


def test_affinities_connect_regions_within_two_hops():
    regions = Regions(Scene(make_noise_image(1, 4)), np.arange(4))
    connected_mask = compute_affinities(regions, regions.adjacency_mask) > 0
    assert connected_mask[0].tolist() == [False, True, True, False]


def test_pairwise_measures_match_their_definitions():
    histograms = np.random.default_rng(0).dirichlet(np.ones(9), 20)
    expected = cdist(histograms[:3], histograms)
    np.testing.assert_allclose(compute_distances(histograms[:3], histograms), expected, atol=1e-6)
    expected = cdist(histograms, histograms, lambda h, g: ((h - g) ** 2 / (h + g)).sum() / 2)
    np.testing.assert_allclose(compute_chi_squared(histograms), expected, atol=1e-6)
    expected = cdist(histograms, histograms, lambda h, g: np.minimum(h, g).sum())
    np.testing.assert_allclose(compute_intersections(histograms), expected, atol=1e-6)


def test_quantize_colors_assigns_rare_color_to_nearest_frequent_color():
    rgb = np.zeros((10, 50, 3), np.uint8)
    rgb[..., 0] = np.arange(10)[:, None] * 25 + 5
    rgb[0, 0] = (230, 30, 0)
    labels = quantize_colors(rgb, 12)
    assert (labels.max(), labels[0, 0]) == (9, labels[9, 0])
