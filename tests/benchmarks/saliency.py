"""Quality and CPU time of each detector, fusion and cut, and the figure in docs/saliency.md."""

import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from skimage import data as sample_images
from skimage.feature import local_binary_pattern
from skimage.segmentation import slic
from threadpoolctl import threadpool_limits

from foveal.metrics.saliency import compute_level_histograms, compute_saliency_metrics
from foveal.primitives.resize import resize_image
from foveal.saliency import CUTS, DETECTORS, FUSIONS, estimate_saliency, segment_foreground
from foveal.saliency.palette import compute_palette
from foveal.saliency.regions.affinity import build_closed_loop_graph
from foveal.saliency.regions.mean_shift import segment_by_mean_shift
from foveal.saliency.regions.superpixels import superpixels
from foveal.saliency.scene import WORKING_SIDE, Scene

SFMF_DETECTORS = ["amc", "bl", "bsca", "hc", "mr", "ms", "st"]
TIMED_IMAGE_COUNT = 50  # This many images of each data set are timed.
COREL_IMAGE_COUNT = 5000
METRIC_NAMES = "max_f", "adaptive_f", "mae", "held_out_max_f"


def run_benchmark(data_directory: Path, scratch_directory: Path, max_images: int | None = None):
    """Yield one table row per method, and then one per shared step.

    A method's time starts from the decoded pixels and includes the shared steps. A step's time
    excludes the preparation of its input. The methods' parameters were tuned on the ECSSD images
    with even indices, so those with odd indices are held out.
    """
    cv2.setNumThreads(1)
    ecssd_paths = sorted((data_directory / "ecssd250/images").iterdir())[:max_images]
    ecssd_images = [_read_rgb(path) for path in ecssd_paths]
    mask_paths = [data_directory / "ecssd250/masks" / f"{path.stem}.png" for path in ecssd_paths]
    ground_truth_masks = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 128 for path in mask_paths]
    corel_paths = sorted(data_directory.glob("corel50/*/*.jpg"))
    corel_paths = corel_paths[:: COREL_IMAGE_COUNT // TIMED_IMAGE_COUNT][:max_images]
    corel_images = [_read_rgb(path) for path in corel_paths]

    def measure_row(name, function, prepare_input, metrics=None):
        return {
            "method": name,
            **(metrics or dict.fromkeys(METRIC_NAMES)),
            "corel_ms": _measure_cpu_ms(function, prepare_input, corel_images),
            "ecssd_ms": _measure_cpu_ms(function, prepare_input, ecssd_images[:TIMED_IMAGE_COUNT]),
        }

    for name, method in _build_methods().items():
        maps = (_render_uint8(method(Scene(rgb)), *rgb.shape[:2]) for rgb in ecssd_images)
        histograms = list(map(compute_level_histograms, maps, ground_truth_masks))
        metrics = compute_saliency_metrics(histograms) | {
            "held_out_max_f": compute_saliency_metrics(histograms[1::2])["max_f"]
        }
        yield measure_row(name, method, Scene, {key: round(metrics[key], 3) for key in metrics})

    yield measure_row("step: downscaling and Lab", _make_working_scene, np.asarray)
    yield measure_row("step: palette", compute_palette, _make_working_scene)
    for count in (100, 200, 300, 800):
        compute_superpixels = partial(superpixels, count=count)
        yield measure_row(f"step: {count} superpixels", compute_superpixels, _make_working_scene)
    build_graph = partial(build_closed_loop_graph, superpixel_count=300)
    yield measure_row("step: graph of 300", build_graph, _make_scene_with_superpixels)
    yield measure_row("step: mean shift", segment_by_mean_shift, _make_working_scene)
    yield measure_row(
        "step: saliencycut",
        lambda scene_and_map: segment_foreground(*scene_and_map, "saliencycut"),
        _make_scene_and_map,
    )
    yield measure_row("baseline: five library calls", run_baseline_steps, np.asarray)


def write_comparison_figure(path: Path, row_height: int = 88) -> None:
    """Write the figure of docs/saliency.md, with one column per image and one row per method."""
    methods = _build_methods()
    method_names = [*DETECTORS, "low-rank", "low-rank, saliencycut"]
    captions = np.full(((len(method_names) + 1) * row_height, 120, 3), 255, np.uint8)
    for row_index, name in enumerate(method_names, start=1):
        origin = (8, row_index * row_height + row_height // 2 + 5)
        cv2.putText(captions, name.split()[-1], origin, cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 0, 0))
    columns = [captions]
    for image_name in ("astronaut", "coffee", "chelsea", "rocket", "camera"):
        image = getattr(sample_images, image_name)()
        rgb = image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        shape = row_height, row_height * rgb.shape[1] // rgb.shape[0]
        maps = [_render_uint8(methods[name](Scene(rgb)), *shape) for name in method_names]
        bgr_maps = cv2.cvtColor(np.vstack(maps), cv2.COLOR_GRAY2BGR)
        column = np.vstack([resize_image(rgb, *shape)[..., ::-1], bgr_maps])
        column[::row_height] = column[:, :2] = 255  # These white lines separate the cells.
        columns.append(column)
    cv2.imwrite(str(path), np.hstack(columns), [cv2.IMWRITE_JPEG_QUALITY, 80])


def run_baseline_steps(rgb):
    """Run the five library calls that a direct SFMF implementation needs besides its detectors."""
    gray, (height, width) = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), rgb.shape[:2]
    slic(rgb, 200)
    local_binary_pattern(gray, 8, 1)
    cv2.pyrMeanShiftFiltering(rgb, 7, 10)
    rectangle = width // 8, height // 8, width * 3 // 4, height * 3 // 4
    cv2.grabCut(rgb, None, rectangle, None, None, 4, cv2.GC_INIT_WITH_RECT)
    cv2.SIFT_create().detectAndCompute(gray, None)


def _build_methods():
    """Return a function from a scene to a map or mask for each detector, fusion and cut."""

    def compute_mask(scene, cut):
        return segment_foreground(scene, estimate_saliency(scene, SFMF_DETECTORS, "low-rank"), cut)

    methods = {}
    for detector in DETECTORS:
        methods[detector] = partial(estimate_saliency, detectors=[detector], fusion="mean")
    for fusion in FUSIONS:
        methods[fusion] = partial(estimate_saliency, detectors=SFMF_DETECTORS, fusion=fusion)
    for cut in CUTS:
        methods[f"low-rank, {cut}"] = partial(compute_mask, cut=cut)
    return methods


def _render_uint8(map_or_mask, height, width):
    levels = cv2.convertScaleAbs(map_or_mask.astype(np.float32), alpha=255)
    levels = resize_image(levels, height, width)
    return np.where(levels > 127, np.uint8(255), 0) if map_or_mask.dtype == bool else levels


def _read_rgb(path):
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def _measure_cpu_ms(function, prepare_input, images):
    """Return the mean CPU milliseconds of `function` on the untimed `prepare_input(image)`."""
    function(prepare_input(images[0]))  # The first call loads the compiled kernels.
    cpu_seconds = 0.0
    with threadpool_limits(1):  # Workers also limit BLAS to one thread.
        time.sleep(0.2)  # Idle BLAS threads busy-wait briefly, which would count as CPU time.
        for rgb in images:
            argument = prepare_input(rgb)
            start_time = time.process_time()
            function(argument)
            cpu_seconds += time.process_time() - start_time
    return round(1000 * cpu_seconds / len(images), 2)


def _make_working_scene(rgb):
    scene = Scene(rgb).get_downscaled(WORKING_SIDE)
    assert scene.lab.size  # Reading the property computes and caches the Lab image.
    return scene


def _make_scene_with_superpixels(rgb):
    scene = _make_working_scene(rgb)
    scene.shared(superpixels, 300)
    return scene


def _make_scene_and_map(rgb):
    scene = Scene(rgb)
    return scene, estimate_saliency(scene, SFMF_DETECTORS, "low-rank")
