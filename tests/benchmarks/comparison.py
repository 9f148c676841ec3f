"""Times the same commands with this checkout and with a baseline checkout, in alternation.

Each version is selected through PYTHONPATH and builds its own indexes. A ratio is this checkout's
time divided by the baseline's, so a ratio above 1 is a slowdown. It needs `minio` and `taskset`.
"""

import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from statistics import median

from tests.benchmarks.measurement_tools import FOVEAL_COMMAND, measure_command
from tests.benchmarks.nightly import serve_on_s3
from tests.benchmarks.workloads import (
    list_dataset_images,
    make_large_jpegs,
    make_linked_images,
    remove_directory,
)

CURRENT_SOURCE_DIRECTORY = Path(__file__).parents[2] / "pipeline"
INDEXED_FILE_COUNT = 2500
LARGE_JPEG_COUNT = 12
S3_OBJECT_COUNT = 2000
UNCHANGED_FILE_COUNT = 50_000
LARGE_INDEX_ITEM_COUNT = 30_000
MAX_WARM_UP_RUNS = 5
MODEL_NAME = "classes"


class Inputs:
    """The input files, which both versions share. Each is generated on first use."""

    def __init__(self, data_directory, scratch_directory, exit_stack):
        self._directories = data_directory, scratch_directory
        self._scratch_directory, self._exit_stack = scratch_directory, exit_stack
        self.labeled_images = data_directory / "corel50"
        self.saliency_images = data_directory / "ecssd250" / "images"
        self.query_image = list_dataset_images(data_directory, "thumbnails")[0]
        self.query_id = self.query_image.relative_to(self.labeled_images).as_posix()
        self.video = data_directory / "shots" / "ngc.mp4"

    def make_thumbnails(self, file_count):
        return make_linked_images(*self._directories, "thumbnails", file_count)

    @cached_property
    def large_jpegs(self):
        return make_large_jpegs(*self._directories, LARGE_JPEG_COUNT)

    @cached_property
    def video_directory(self):
        directory = self._scratch_directory / "one-video"
        directory.mkdir(exist_ok=True)
        shutil.copyfile(self.video, directory / self.video.name)
        return directory

    @cached_property
    def bucket_url(self):
        """The URL of a MinIO bucket that has thumbnails under `photos/`."""
        source = self.make_thumbnails(S3_OBJECT_COUNT)
        _, url = self._exit_stack.enter_context(serve_on_s3(source, self._scratch_directory))
        return url


class Version:
    """One version of Foveal, and the indexes that it builds on first use."""

    def __init__(self, name, source_directory, inputs, scratch_directory):
        self.inputs = inputs
        self._directory = remove_directory(scratch_directory / "comparison" / name)
        self.output_directory = self._directory / "output"
        # Python and Numba would otherwise compile a read-only checkout again in every process.
        self._cache_directory = scratch_directory / "comparison" / "cache"
        self._environment = {
            "PYTHONPATH": str(source_directory),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self._cache_directory / "bytecode"),
            "NUMBA_CACHE_DIR": str(self._cache_directory / "numba"),
        }
        script = "import foveal; print(foveal.__path__[0])"
        package_path = measure_command(
            sys.executable, "-c", script, env=self._environment
        ).output.strip()
        if Path(package_path) != source_directory / "foveal":
            sys.exit(f"{source_directory} has no package foveal; name a checkout's pipeline/")

    def measure_row(self, command_factory):
        """Measure one run of `command_factory(self)`. A run that compiles code is repeated."""
        for _ in range(MAX_WARM_UP_RUNS):
            remove_directory(self.output_directory).mkdir(parents=True)
            command = command_factory(self)
            start_time = time.time()
            measurement = measure_command(*command, env=self._environment)
            if all(path.stat().st_mtime < start_time for path in self._cache_directory.rglob("*")):
                return measurement
        raise RuntimeError(f"{command} compiled code in each of {MAX_WARM_UP_RUNS} runs")

    @cached_property
    def small_index(self):
        """The 5,000 labeled images, indexed with the recipe `standard`."""
        return self._build_index("small", self.inputs.labeled_images, "standard")

    @cached_property
    def large_index(self):
        source = self.inputs.make_thumbnails(LARGE_INDEX_ITEM_COUNT)
        return self._build_index("large", source, "sacm")

    @cached_property
    def unchanged_index(self):
        source = self.inputs.make_thumbnails(UNCHANGED_FILE_COUNT)
        return self._build_index("unchanged", source, "sacm")

    @cached_property
    def trained_index(self):
        """A copy of `small_index` that has the model `MODEL_NAME`."""
        index = self._directory / "trained"
        measure_command(*make_train_command(self, index), env=self._environment)
        return index

    def _build_index(self, name, source, recipe):
        index = self._directory / name
        measure_command(*make_index_command(self, source, recipe, index), env=self._environment)
        return index


def make_command(*arguments):
    return [*FOVEAL_COMMAND, *arguments]


def make_output_command(version, output_name, *arguments):
    return make_command(*arguments, "--out", version.output_directory / output_name)


def make_table_command(version, *arguments):
    return make_output_command(version, "table.parquet", *arguments)


def make_index_command(version, source, recipe, index=None):
    """Return the command that indexes `source` into `index`, by default a new directory."""
    index = index or version.output_directory / "index"
    return make_command("index", source, "--to", index, "--recipe", recipe)


def make_s3_index_command(version):
    url = version.inputs.bucket_url
    return make_index_command(version, f"{url}/photos", "sacm", f"{url}/index-{uuid.uuid4().hex}")


def make_train_command(version, index):
    """Copy the small index to `index`, and return the command that trains a model in the copy."""
    shutil.copytree(version.small_index, index)
    return make_command("train", index, "--name", MODEL_NAME, "--labels-from-folders")


def pin_to_one_cpu(command):
    """Restrict `command` to one CPU, on which Foveal runs a job of any size without a cluster."""
    return ["taskset", "--cpu-list", min(os.sched_getaffinity(0)), *command]


#: For each row of the result, the function that returns its command for a version.
COMMAND_FACTORIES: dict[str, Callable[[Version], list]] = {
    "help": lambda version: make_command("--help"),
    "info": lambda version: make_command("info", version.small_index),
    "search-id": lambda version: make_command(
        "search", version.small_index, "--id", version.inputs.query_id
    ),
    "search-file": lambda version: make_command(
        "search", version.small_index, version.inputs.query_image
    ),
    "index-standard": lambda version: make_index_command(
        version, version.inputs.make_thumbnails(INDEXED_FILE_COUNT), "standard"
    ),
    "index-sacm": lambda version: make_index_command(
        version, version.inputs.make_thumbnails(INDEXED_FILE_COUNT), "sacm"
    ),
    "index-large-jpegs": lambda version: make_index_command(
        version, version.inputs.large_jpegs, "standard"
    ),
    "index-video": lambda version: make_index_command(
        version, version.inputs.video_directory, "standard"
    ),
    "index-unchanged": lambda version: make_index_command(
        version,
        version.inputs.make_thumbnails(UNCHANGED_FILE_COUNT),
        "sacm",
        version.unchanged_index,
    ),
    "index-s3": make_s3_index_command,
    "neighbors-small-inline": lambda version: make_table_command(
        version, "neighbors", version.small_index
    ),
    "neighbors-small-workers": lambda version: make_table_command(
        version, "neighbors", version.small_index, "--workers", 2
    ),
    "neighbors-large-inline": lambda version: pin_to_one_cpu(
        make_table_command(version, "neighbors", version.large_index)
    ),
    "neighbors-large-workers": lambda version: make_table_command(
        version, "neighbors", version.large_index, "--workers", 2
    ),
    "duplicates": lambda version: make_table_command(version, "duplicates", version.small_index),
    "train": lambda version: make_train_command(version, version.output_directory / "index"),
    "score": lambda version: make_table_command(
        version, "score", version.trained_index, "--model", MODEL_NAME
    ),
    "export": lambda version: make_table_command(version, "export", version.small_index),
    "report": lambda version: make_output_command(
        version, "report.html", "report", version.small_index
    ),
    "shots": lambda version: make_command("shots", version.inputs.video),
    "saliency": lambda version: make_output_command(
        version, "maps", "saliency", version.inputs.saliency_images
    ),
}


def run_benchmark(
    data_directory, scratch_directory, baseline_directory, row_patterns, repeat_count
):
    """Yield the rows whose names match `row_patterns`, from `repeat_count` runs of each version."""
    row_names = select_row_names(row_patterns)
    with ExitStack() as exit_stack:
        inputs = Inputs(data_directory, scratch_directory, exit_stack)
        baseline = Version("baseline", baseline_directory, inputs, scratch_directory)
        current = Version("current", CURRENT_SOURCE_DIRECTORY, inputs, scratch_directory)
        for row_name in row_names:
            measurements = {baseline: [], current: []}
            for _ in range(repeat_count):
                for version in (baseline, current):
                    measurements[version].append(version.measure_row(COMMAND_FACTORIES[row_name]))
            yield {"row": row_name} | summarize_times(measurements[baseline], measurements[current])


def select_row_names(patterns):
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in COMMAND_FACTORIES):
            sys.exit(f"no row matches {pattern!r}; choose from: {', '.join(COMMAND_FACTORIES)}")
    return [
        name
        for name in COMMAND_FACTORIES
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    ]


def summarize_times(baseline_measurements, current_measurements):
    """Return the columns for the minimum and the median of the wall time and the CPU time."""
    columns = {}
    for quantity, get_seconds in (
        ("wall", attrgetter("wall_seconds")),
        ("CPU", attrgetter("cpu_seconds")),
    ):
        for statistic in (min, median):
            baseline_seconds = statistic(map(get_seconds, baseline_measurements))
            current_seconds = statistic(map(get_seconds, current_measurements))
            label = f"{statistic.__name__} {quantity}"
            columns[f"{label} s, baseline"] = baseline_seconds
            columns[f"{label} s, current"] = current_seconds
            columns[f"{label} ratio"] = f"{current_seconds / baseline_seconds:.3f}"
    return columns
