"""The throughput of the whole `foveal index` command, against scripts that do similar work."""

import io
import time
from pathlib import Path

import cv2
from PIL import Image

from tests.benchmarks.measurement_tools import measure_command, measure_foveal
from tests.benchmarks.saliency import run_baseline_steps
from tests.benchmarks.workloads import (
    install_baseline_programs,
    list_dataset_images,
    make_large_jpegs,
    make_linked_images,
    remove_directory,
)

BASELINE_SCRIPT_DIRECTORY = Path(__file__).with_name("baselines")
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
WARM_UP_FILE_COUNT = 20
SACM_BASELINE_FILE_COUNT = 5000
MOBILENET_FILE_COUNT = 3000
SFMF_BASELINE_IMAGE_COUNT = 25
DECODE_REPEAT_COUNT = 20


def run_benchmark(data_directory, scratch_directory):
    for benchmark in (measure_sacm, measure_against_mobilenet, measure_sfmf, measure_large_jpegs):
        yield from benchmark(data_directory, scratch_directory)


def measure_sacm(data_directory, scratch_directory, file_count=100_000):
    """Compare `sacm` with an OpenCV and NumPy script, and two workers with one."""
    directories = data_directory, scratch_directory
    for dataset, target_ratio in (("thumbnails", 3), ("400×300", 5)):
        baseline_rate = _measure_script_rate(
            *directories, dataset, SACM_BASELINE_FILE_COUNT, "opencv_sacm.py"
        )
        two_worker_run = _measure_indexing(*directories, dataset, file_count, "sacm")
        row = _make_row("sacm", dataset, file_count, two_worker_run)
        yield _add_baseline(row, "OpenCV and NumPy script", baseline_rate, target_ratio)
    one_worker_run = _measure_indexing(*directories, dataset, file_count, "sacm", worker_count=1)
    yield {
        "one worker, wall s": one_worker_run.wall_seconds,
        "two workers, wall s": two_worker_run.wall_seconds,
        "ratio": one_worker_run.wall_seconds / two_worker_run.wall_seconds,
        "target ratio": 1.7,
    }


def measure_against_mobilenet(data_directory, scratch_directory, file_count=20_000):
    """Compare `standard` and `hybrid` with MobileNetV3-small at its faster batch size."""
    directories = data_directory, scratch_directory
    max_baseline_rate = 0
    for batch_size in (64, 4):  # imagededup uses 64. A batch of 4 fits in the CPU cache.
        rate = _measure_script_rate(
            *directories, "thumbnails", MOBILENET_FILE_COUNT, "mobilenet.py", batch_size
        )
        baseline_name = f"MobileNetV3-small on torch, batch size {batch_size}"
        yield {"baseline": baseline_name, "images per CPU-s": rate}
        max_baseline_rate = max(rate, max_baseline_rate)
    for recipe, target_ratio in (("standard", 2), ("hybrid", 1.1)):
        measurement = _measure_indexing(*directories, "thumbnails", file_count, recipe)
        row = _make_row(recipe, "thumbnails", file_count, measurement)
        yield _add_baseline(
            row, "MobileNetV3-small, faster batch size", max_baseline_rate, target_ratio
        )


def measure_sfmf(data_directory, scratch_directory, file_count=3000):
    """Compare `sfmf` with only the five library calls that a direct implementation needs."""
    cv2.setNumThreads(1)
    for dataset, target_ratio in (("thumbnails", 2), ("400×300", 4)):
        paths = list_dataset_images(data_directory, dataset)
        paths = paths[:: len(paths) // SFMF_BASELINE_IMAGE_COUNT]
        images = [cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB) for path in paths]
        run_baseline_steps(images[0])  # The first call loads the libraries.
        baseline_rate = 1 / _measure_mean_cpu_seconds(run_baseline_steps, images)
        measurement = _measure_indexing(
            data_directory, scratch_directory, dataset, file_count, "sfmf"
        )
        row = _make_row("sfmf", dataset, file_count, measurement)
        yield _add_baseline(row, "five library calls only", baseline_rate, target_ratio)


def measure_large_jpegs(data_directory, scratch_directory, file_count=600):
    """Compare the indexing of 12-megapixel JPEGs with only decoding them at reduced size."""
    source = make_large_jpegs(data_directory, scratch_directory, file_count)
    jpegs = [(source / "0.jpg").read_bytes()] * DECODE_REPEAT_COUNT
    decode_seconds = _measure_mean_cpu_seconds(_decode_at_reduced_size, jpegs)
    for recipe in ("sacm", "standard", "sfmf"):
        index_directory = remove_directory(scratch_directory / "index")
        measurement = measure_foveal("index", source, "--to", index_directory, "--recipe", recipe)
        yield {
            "recipe": recipe,
            "12-megapixel JPEG, MB": len(jpegs[0]) / 1e6,
            "CPU ms per file": 1000 * measurement.cpu_seconds / file_count,
            "decoding at reduced size, CPU ms": 1000 * decode_seconds,
        }


def _decode_at_reduced_size(jpeg):
    image = Image.open(io.BytesIO(jpeg))
    image.draft("RGB", (500, 375))
    image.load()


def _measure_indexing(
    data_directory, scratch_directory, dataset, file_count, recipe, worker_count=2
):
    """Measure a first indexing run, after a small one that compiles the recipe's kernels."""
    warm_up_source = make_linked_images(
        data_directory, scratch_directory, dataset, WARM_UP_FILE_COUNT
    )
    measure_foveal(
        "index",
        warm_up_source,
        "--to",
        remove_directory(scratch_directory / "index"),
        "--recipe",
        recipe,
    )
    source = make_linked_images(data_directory, scratch_directory, dataset, file_count)
    index_directory = remove_directory(scratch_directory / f"{recipe}-{dataset}-{file_count}")
    return measure_foveal(
        "index", source, "--to", index_directory, "--recipe", recipe, "--workers", worker_count
    )


def _measure_script_rate(
    data_directory, scratch_directory, dataset, file_count, script_name, *script_arguments
):
    """Return a baseline script's images per CPU-second, excluding its start-up time."""
    command = (
        install_baseline_programs(scratch_directory) / "python",
        BASELINE_SCRIPT_DIRECTORY / script_name,
    )

    def measure_cpu_seconds(input_count):
        source = make_linked_images(data_directory, scratch_directory, dataset, input_count)
        arguments = source, scratch_directory / "baseline.npy", *script_arguments
        return measure_command(*command, *arguments, env=SINGLE_THREAD_ENVIRONMENT).cpu_seconds

    start_up_seconds = measure_cpu_seconds(WARM_UP_FILE_COUNT)
    return (file_count - WARM_UP_FILE_COUNT) / (measure_cpu_seconds(file_count) - start_up_seconds)


def _measure_mean_cpu_seconds(function, arguments):
    """Return the mean CPU time of calling `function` on each of `arguments`."""
    start_time = time.process_time()
    for argument in arguments:
        function(argument)
    return (time.process_time() - start_time) / len(arguments)


def _make_row(recipe, dataset, file_count, measurement):
    return {
        "recipe": recipe,
        "images": f"{file_count:,} {dataset}",
        "wall s": measurement.wall_seconds,
        "peak MiB": measurement.peak_mib,
        "images per CPU-s": file_count / measurement.cpu_seconds,
    }


def _add_baseline(row, baseline_name, baseline_rate, target_ratio):
    return row | {
        "baseline": baseline_name,
        "baseline images per CPU-s": baseline_rate,
        "ratio": row["images per CPU-s"] / baseline_rate,
        "target ratio": target_ratio,
    }
