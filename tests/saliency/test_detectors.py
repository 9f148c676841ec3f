"""Properties that every registered detector must have."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.errors import InvalidInputError
from foveal.primitives.resize import resize_image
from foveal.saliency import CUTS, DETECTORS, FUSIONS, estimate_saliency, segment_foreground
from foveal.saliency.frame import measure_frame
from foveal.saliency.scene import Scene
from tests.saliency.images import add_white_frame, compute_iou, make_disk_image, make_noise_image

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SFMF_DETECTORS = ["amc", "bl", "bsca", "hc", "mr", "ms", "st"]
FIXATION_DETECTORS = {"sr", "gbvs"}  # These locate an object but do not segment it.
DEGENERATE_IMAGES = {
    "black": np.zeros((40, 60, 3), np.uint8),
    "gray": make_disk_image()[0][..., :1].repeat(3, axis=2),
    "one pixel": make_noise_image(1, 1),
    "one row": make_noise_image(1, 500),
    "one column": make_noise_image(500, 1),
    "4x4": make_noise_image(4, 4),
    "panorama": make_noise_image(90, 3000),
    "large": make_disk_image(900, 1200)[0],
    "empty frame": add_white_frame(np.zeros((90, 90, 3), np.uint8)),
    "one white pixel": np.pad(np.full((1, 1, 3), 255, np.uint8), ((30, 30), (30, 30), (0, 0))),
    "checkerboard": (np.indices((64, 64, 3))[:2].sum(axis=0) % 2 * 255).astype(np.uint8),
}


def compute_full_size_map(rgb, detector):
    return resize_image(estimate_saliency(Scene(rgb), [detector], "mean"), *rgb.shape[:2])


def assert_all_methods_return_valid_arrays(rgb):
    """Check the dtype, dimensions and range of the result of every detector, fusion and cut."""
    scene = Scene(rgb)
    methods = [([detector], "mean") for detector in DETECTORS]
    methods += [(SFMF_DETECTORS, fusion) for fusion in FUSIONS]
    for detectors, fusion in methods:
        saliency = estimate_saliency(scene, detectors, fusion)
        assert (saliency.dtype, saliency.ndim) == (np.float32, 2), detectors
        assert 0 <= saliency.min() <= saliency.max() <= 1, detectors
        for cut in CUTS:
            mask = segment_foreground(scene, saliency, cut)
            assert (mask.dtype, mask.ndim) == (bool, 2)


@pytest.mark.parametrize("detector", DETECTORS)
def test_detector_finds_disk(detector):
    rgb, disk_mask = make_disk_image()
    saliency = compute_full_size_map(rgb, detector)
    assert saliency[disk_mask].mean() > 1.5 * saliency[~disk_mask].mean()
    if detector not in FIXATION_DETECTORS:
        assert compute_iou(saliency > 0.5, disk_mask) > 0.8


@pytest.mark.parametrize("detector", sorted(DETECTORS.keys() - FIXATION_DETECTORS))
def test_detector_ignores_frame(detector):
    rgb, disk_mask = make_disk_image()
    saliency = compute_full_size_map(add_white_frame(rgb, frame_width=10), detector)
    assert compute_iou(saliency > 0.5, np.pad(disk_mask, 10)) > 0.75


def test_measure_frame_requires_two_framed_sides():
    gray = np.full((100, 100), 200, np.uint8)
    gray[:8] = 0
    assert measure_frame(gray) == (0, 0, 0, 0)
    gray[-5:] = 0
    assert measure_frame(gray) == (8, 5, 0, 0)


@pytest.mark.parametrize("detector", DETECTORS)
def test_detector_returns_zeros_for_uniform_image(detector):
    assert not compute_full_size_map(np.full((50, 70, 3), (9, 120, 200), np.uint8), detector).any()


@pytest.mark.parametrize("image_name", DEGENERATE_IMAGES)
def test_all_methods_accept_degenerate_image(image_name):
    assert_all_methods_return_valid_arrays(DEGENERATE_IMAGES[image_name])


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 9), st.sampled_from([1, 128, 255]))
def test_all_methods_accept_any_small_image(height, width, block_size, bitmask):
    rgb = make_noise_image(height, width, seed=block_size)
    rgb = rgb.repeat(block_size, axis=0).repeat(block_size, axis=1)
    assert_all_methods_return_valid_arrays(rgb[:height, :width] & bitmask)


def test_detectors_return_same_maps_with_shared_scene():
    rgb = make_disk_image()[0] // 2 + make_noise_image(120, 160) // 2
    rgb.flags.writeable = False
    shared_scene = Scene(rgb)
    for detector in [*DETECTORS, *DETECTORS]:
        expected = estimate_saliency(Scene(rgb), [detector], "mean")
        np.testing.assert_array_equal(estimate_saliency(shared_scene, [detector], "mean"), expected)


def test_estimate_saliency_rejects_unknown_detector():
    with pytest.raises(InvalidInputError, match="did you mean 'bsca'"):
        estimate_saliency(Scene(make_noise_image(8, 8)), ["bsac"], "mean")


def test_package_import_loads_no_heavy_library():
    code = "import sys, foveal.saliency; print({'cv2', 'numba', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
