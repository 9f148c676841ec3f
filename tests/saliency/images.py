"""Synthetic test images, with and without an unambiguous salient object."""

import cv2
import numpy as np


def make_noise_image(height, width, seed=0):
    """Return a (height, width, 3) uint8 image of uniformly random values."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def make_disk_image(height=120, width=160):
    """Return a noisy image of an off-center orange disk on green, and the disk's mask."""
    y, x = np.indices((height, width))
    disk_mask = np.hypot(y - 0.45 * height, x - 0.6 * width) < 0.2 * min(height, width)
    rgb = np.where(disk_mask[..., None], (235, 170, 30), (60, 120, 70))
    return (rgb + make_noise_image(height, width) // 16).astype(np.uint8), disk_mask


def add_white_frame(rgb, frame_width=10):
    """Return `rgb` with `frame_width` white pixels added on each side."""
    return cv2.copyMakeBorder(rgb, *[frame_width] * 4, cv2.BORDER_CONSTANT, value=(255, 255, 255))


def compute_iou(mask, expected_mask):
    """Return the intersection over union of two Boolean masks."""
    return (mask & expected_mask).sum() / (mask | expected_mask).sum()
