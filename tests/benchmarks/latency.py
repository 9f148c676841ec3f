"""The latency of short commands in a new process, of a warm search, and of kernel compilation."""

import time
from statistics import median

import foveal
from tests.benchmarks import measurement_tools
from tests.benchmarks.large_indexes import build_crop_index
from tests.benchmarks.workloads import make_linked_images, remove_directory


def run_benchmark(data_directory, scratch_directory):
    for measure in (measure_commands, measure_warm_searches, measure_compilation):
        yield from measure(data_directory, scratch_directory)


def measure_commands(data_directory, scratch_directory):
    """Measure the median wall time of three runs of each command."""
    index_root, new_root = scratch_directory / "corel50-standard", scratch_directory / "index"
    measurement_tools.measure_foveal("index", data_directory / "corel50", "--to", index_root)
    query_path = next(data_directory.glob("corel50/000/*.jpg"))
    image_directory = make_linked_images(data_directory, scratch_directory, "400×300", 20)
    output_path = scratch_directory / "neighbors.csv"
    # Each case is a title, the arguments, and the target in seconds.
    cases = [
        ("--help", ["--help"], 0.3),
        ("info", ["info", index_root], None),
        ("search FILE, 5,000 items", ["search", index_root, query_path], 2),
        ("search --id, 5,000 items", ["search", index_root, "--id", f"000/{query_path.name}"], 2),
        ("neighbors, 5,000 items", ["neighbors", index_root, "--out", output_path], None),
        ("index, 20 images", ["index", image_directory, "--to", new_root], 5),
    ]
    for title, arguments, target_seconds in cases:
        durations = []
        for _ in range(3):
            remove_directory(new_root)
            durations.append(measurement_tools.measure_foveal(*arguments).wall_seconds)
        yield {"command": title, "wall s": median(durations), "target max s": target_seconds}


def measure_warm_searches(data_directory, scratch_directory):
    for recipe in ("histograms", "standard"):
        index_root = build_crop_index(
            data_directory, scratch_directory, 10_000, recipe, worker_count=2
        )
        search_ms = measure_warm_search_ms(foveal.open(index_root))
        yield {"warm search, 10,000 items": recipe, "ms": search_ms, "target max ms": 5}


def measure_warm_search_ms(index, query_count=50):
    """Return the median duration in milliseconds of `query_count` searches by id."""
    ids, durations = index.table(["id"])["id"].to_pylist(), []
    for item_id in ids[:: len(ids) // query_count]:
        start_time = time.perf_counter()
        index.search(id=item_id)
        durations.append(time.perf_counter() - start_time)
    return 1000 * median(durations)


def measure_compilation(data_directory, scratch_directory):
    """Measure how much longer a command takes with an empty Numba cache than with a filled one."""
    image_directory = make_linked_images(data_directory, scratch_directory, "400×300", 20)
    index_root = scratch_directory / "index"
    commands = {
        f"index --recipe {recipe}": [
            "index",
            image_directory,
            "--to",
            index_root,
            "--recipe",
            recipe,
        ]
        for recipe in ("sacm", "standard", "sfmf")
    }
    commands["neighbors"] = ["neighbors", index_root, "--out", scratch_directory / "neighbors.csv"]
    commands["shots"] = ["shots", data_directory / "video" / "bikes.mp4"]
    for title, arguments in commands.items():
        environment = {"NUMBA_CACHE_DIR": str(remove_directory(scratch_directory / "kernels"))}
        durations = []
        for _ in range(2):
            if arguments[0] == "index":
                remove_directory(index_root)
            durations.append(
                measurement_tools.measure_foveal(*arguments, env=environment).wall_seconds
            )
        yield {"compiling": title, "s": durations[0] - durations[1]}
