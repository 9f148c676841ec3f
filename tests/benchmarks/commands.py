"""Each command and its Python and HTTP equivalents, on a small collection and a large one.

The images are blends of images from the scene8 data set, which was not used for performance tuning.
A command is measured as a new process, Python as one call in a running process, and HTTP as a
request to a running server.
"""

import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

import foveal
from tests.benchmarks import measurement_tools
from tests.benchmarks.workloads import (
    RECIPE_NAMES,
    make_blended_scenes,
    make_large_jpegs,
    make_linked_images,
    remove_directory,
)
from tests.web.servers import ServerProcess

MAX_LABEL_COUNT = 2000


class Operation(NamedTuple):
    """One operation as the arguments of a command, a call on an open index, and a request."""

    arguments: tuple
    call: Callable[[foveal.Index], object]
    #: The keyword arguments of `ServerProcess.fetch_json`, if the operation has an HTTP route.
    request: dict | None = None


def run_benchmark(data_directory, scratch_directory):
    for measure in (
        measure_small_runs,
        measure_directory_layouts,
        measure_queries,
        measure_recipes,
    ):
        yield from measure(data_directory, scratch_directory)


def measure_small_runs(data_directory, scratch_directory):
    """Yield the wall seconds of `index` as a command, from Python, and with nothing to update."""
    directories = data_directory, scratch_directory
    sources = {
        "20 thumbnails": make_blended_scenes(*directories, 20),
        "20 images of 400×300": make_linked_images(*directories, "400×300", 20),
        "20 images of 12 Mpx": make_large_jpegs(*directories, 20),
        "6 short videos": data_directory / "video",
    }
    index_root = scratch_directory / "index"
    for name, source in sources.items():
        row = {"index": name}
        for recipe in RECIPE_NAMES:
            # This untimed run compiles the kernels.
            foveal.index(source, remove_directory(index_root), recipe=recipe)
            row[recipe] = _time_command(
                "index", source, "--to", remove_directory(index_root), "--recipe", recipe
            )
        row["standard, from Python"] = _time_call(
            foveal.index, source, remove_directory(index_root)
        )
        yield row | {"nothing changed": _time_command("index", source, "--to", index_root)}


def measure_directory_layouts(data_directory, scratch_directory, file_count=100_000):
    """Yield the wall seconds of a first run, a run without changes, and a `stat` of each file."""
    images = sorted(
        make_blended_scenes(data_directory, scratch_directory, file_count).rglob("*.jpg")
    )
    layouts = {"one directory": "{}.jpg".format, "four levels of ten": _format_nested_name}
    for layout, format_name in layouts.items():
        source, index_root = (
            remove_directory(scratch_directory / "layout"),
            remove_directory(scratch_directory / "index"),
        )
        for number, image in enumerate(images):
            link = source / format_name(number)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(image)
        arguments = "index", source, "--to", index_root, "--recipe", "sacm"
        yield {
            f"{file_count:,} files, sacm": layout,
            "first run, s": _time_command(*arguments),
            "nothing changed": _time_command(*arguments),
            "stat of each file": _time_call(_stat_all_files, source),
        }


def measure_queries(data_directory, scratch_directory, item_counts=(20, 100_000)):
    """Yield the cost of each operation as a command, from Python and over HTTP."""
    for item_count in item_counts:
        source = make_blended_scenes(data_directory, scratch_directory, item_count)
        index_root = remove_directory(scratch_directory / "queried")
        yield _make_row(
            item_count,
            "index",
            measurement_tools.measure_foveal("index", source, "--to", index_root),
        )
        operations = _make_operations(index_root, source, scratch_directory)
        for name, operation in operations.items():
            cost = measurement_tools.measure_foveal(*operation.arguments)
            yield _make_row(
                item_count, name, cost, _time_call(operation.call, foveal.open(index_root))
            )
        with ServerProcess(index_root) as server:
            for name, operation in operations.items():
                if operation.request:
                    send_request = partial(server.fetch_json, **operation.request)
                    yield {
                        f"HTTP, {item_count:,} items": name,
                        "first, s": _time_call(send_request),
                        "repeated": _time_call(send_request),
                    }


def measure_recipes(data_directory, scratch_directory, item_count=10_000):
    """Yield the wall seconds of the most used commands under each recipe."""
    source = make_blended_scenes(data_directory, scratch_directory, item_count)
    index_root = scratch_directory / "queried"
    for recipe in RECIPE_NAMES:
        row = {
            "index": _time_command(
                "index", source, "--to", remove_directory(index_root), "--recipe", recipe
            )
        }
        operations = _make_operations(index_root, source, scratch_directory)
        for name in ("search FILE", "neighbors", "train", "score", "report"):
            row[name] = _time_command(*operations[name].arguments)
        yield {f"{item_count:,} items": recipe} | row


def _make_operations(index_root, source, scratch_directory):
    """Return the operations by name, each after those that write its inputs."""
    image = min(source.rglob("*.jpg"))
    item_id = image.relative_to(source).as_posix()
    labels = _write_labels(index_root, scratch_directory)
    # A command may not replace the table of another command, so each has a separate path.
    neighbors, duplicates, scores, export = (
        scratch_directory / f"{name}.parquet"
        for name in ("neighbors", "duplicates", "scores", "export")
    )
    report, imported_root = (
        scratch_directory / "report.html",
        remove_directory(scratch_directory / "imported"),
    )
    return {
        "info": Operation(("info", index_root), foveal.Index.info, {"path": "index"}),
        "search FILE": Operation(
            ("search", index_root, image),
            lambda index: index.search(image),
            {"path": "search", "body": image.read_bytes()},
        ),
        "search --id": Operation(
            ("search", index_root, "--id", item_id),
            lambda index: index.search(id=item_id),
            {"path": "search", "id": item_id},
        ),
        "neighbors": Operation(
            ("neighbors", index_root, "--out", neighbors),
            lambda index: index.neighbors(out=neighbors),
        ),
        "neighbors --approximate": Operation(
            ("neighbors", index_root, "--approximate", "--out", neighbors),
            lambda index: index.approximate_neighbors(out=neighbors),
        ),
        "duplicates": Operation(
            ("duplicates", index_root, "--out", duplicates),
            lambda index: index.duplicates(out=duplicates),
            {"path": "duplicates"},
        ),
        "train": Operation(
            ("train", index_root, "--labels", labels, "--name", "scenes"),
            lambda index: index.train("scenes", labels),
        ),
        "score": Operation(
            ("score", index_root, "--model", "scenes", "--out", scores),
            lambda index: index.score("scenes", out=scores),
            {"path": "concept", "model": "scenes", "concept": image.parent.name},
        ),
        "report": Operation(
            ("report", index_root, "--out", report), lambda index: index.report(report)
        ),
        "evaluate retrieval": Operation(
            ("evaluate", "retrieval", index_root, "--labels", labels),
            lambda index: foveal.evaluate.retrieval(index, labels),
        ),
        "evaluate classification": Operation(
            ("evaluate", "classification", index_root, "--labels", labels, "--test", 1),
            lambda index: foveal.evaluate.classification(index, labels, test=1),
        ),
        "export": Operation(
            ("export", index_root, "--out", export), lambda index: index.export(export)
        ),
        "import": Operation(
            ("import", export, "--to", imported_root),
            lambda _: foveal.import_table(export, remove_directory(imported_root)),
        ),
        "verify": Operation(("verify", index_root), foveal.Index.verify),
        "compact": Operation(("compact", index_root), foveal.Index.compact),
        "gc": Operation(("gc", index_root), foveal.Index.gc),
    }


def _write_labels(index_root, scratch_directory):
    """Label evenly spaced items with their directories, and return the path of the table."""
    ids = sorted(foveal.open(index_root).table(["id"])["id"].to_pylist())
    ids = ids[:: math.ceil(len(ids) / MAX_LABEL_COUNT)]
    path = scratch_directory / "labels.parquet"
    labels = [item_id.partition("/")[0] for item_id in ids]
    pq.write_table(pa.table({"id": ids, "label": labels}), path)
    return path


def _make_row(item_count, name, cost, python_seconds=None):
    return {
        f"{item_count:,} items": name,
        "command, s": cost.wall_seconds,
        "CPU s": cost.cpu_seconds,
        "peak MiB": cost.peak_mib,
        "Python, s": python_seconds,
    }


def _time_command(*arguments):
    return measurement_tools.measure_foveal(*arguments).wall_seconds


def _time_call(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def _format_nested_name(number):
    """Return a name such as 1/2/3/4/12345.jpg, which puts ten files in each directory."""
    return "/".join(f"{number // 10:04d}") + f"/{number}.jpg"


def _stat_all_files(directory):
    for entry in os.scandir(directory):
        if entry.is_dir():
            _stat_all_files(entry.path)
        else:
            entry.stat()
