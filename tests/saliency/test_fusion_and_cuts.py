"""Fusion of saliency maps, and foreground segmentation."""

import cv2
import numpy as np
import pytest

from foveal.saliency import segment_foreground
from foveal.saliency.low_rank import fuse_by_low_rank
from foveal.saliency.maps import fuse_by_mean, make_blank_map
from foveal.saliency.scene import Scene
from tests.saliency.images import compute_iou, make_disk_image, make_noise_image


@pytest.mark.parametrize("fuse_maps", [fuse_by_mean, fuse_by_low_rank])
def test_fusion_follows_majority_of_mixed_resolution_maps(fuse_maps):
    rgb, disk_mask = make_disk_image()
    ground_truth_map = disk_mask.astype(np.float32)
    half_size_map, inverted_map = ground_truth_map[::2, ::2].copy(), 1 - ground_truth_map
    maps = [ground_truth_map, half_size_map, ground_truth_map, inverted_map, make_blank_map()]
    assert compute_iou(fuse_maps(Scene(rgb), maps) > 0.5, disk_mask) > 0.95


def test_low_rank_fusion_falls_back_to_mean_for_faint_maps():
    rgb, disk_mask = make_disk_image()
    faint_map = np.where(disk_mask, np.float32(0.1), 0)
    np.testing.assert_array_equal(fuse_by_low_rank(Scene(rgb), [faint_map, faint_map]), disk_mask)


def test_threshold_is_relative_to_mean_saliency():
    saliency = np.float32([[0, 0.59, 0.69, 0.72]])  # The mean is 0.5, so the threshold is 0.7.
    mask = segment_foreground(Scene(make_noise_image(1, 4)), saliency, "threshold")
    assert mask.tolist() == [[False, False, False, True]]


@pytest.mark.parametrize(("x_shift", "sigma", "min_iou"), [(0, 2, 0.97), (3, 4, 0.8)])
def test_saliency_cut_aligns_blurred_map_with_object_boundary(x_shift, sigma, min_iou):
    rgb, disk_mask = make_disk_image()
    shifted_map = np.roll(disk_mask, x_shift, axis=1).astype(np.float32)
    saliency = cv2.GaussianBlur(shifted_map, (0, 0), sigma)
    threshold_mask = segment_foreground(Scene(rgb), saliency, "threshold")
    cut_mask = segment_foreground(Scene(rgb), saliency, "saliencycut")
    assert compute_iou(threshold_mask, disk_mask) < min_iou - 0.05
    assert compute_iou(cut_mask, disk_mask) > min_iou


def test_saliency_cut_falls_back_to_threshold_for_uniform_image():
    saliency = np.zeros((120, 160), np.float32)
    saliency[20, 20] = 1
    scene = Scene(np.zeros((120, 160, 3), np.uint8))
    np.testing.assert_array_equal(segment_foreground(scene, saliency, "saliencycut"), saliency > 0)
