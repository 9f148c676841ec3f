"""The cost of the commands `train` and `score`, compared with scikit-learn on the same features."""

import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import foveal
from tests.benchmarks import measurement_tools
from tests.benchmarks.svm_baseline import fit_baseline
from tests.benchmarks.workloads import make_linked_images, remove_directory

ITEM_COUNT = 100_000
LABEL_COUNT = 5000
# The baseline scores only this many items, and its time is extrapolated to `ITEM_COUNT`.
BASELINE_SCORED_ITEM_COUNT = 2000


def run_benchmark(data_directory, scratch_directory):
    """Yield one table row for `train` and one for `score`."""
    index_root = scratch_directory / f"sacm-thumbnails-{ITEM_COUNT}"
    source = make_linked_images(data_directory, scratch_directory, "thumbnails", ITEM_COUNT)
    measurement_tools.measure_foveal("index", source, "--to", index_root, "--recipe", "sacm")
    # The first 5,000 files are the images of corel50, ordered by class.
    ids = [f"{i // 1000:03d}/{i}.jpg" for i in range(LABEL_COUNT)]
    classes = [f"class {i // 100}" for i in range(LABEL_COUNT)]
    label_file = scratch_directory / "labels.parquet"
    pq.write_table(pa.table({"id": ids, "label": classes}), label_file)
    train_cost = measurement_tools.measure_foveal(
        "train", index_root, "--labels", label_file, "--name", "m"
    )
    score_file = remove_directory(scratch_directory / "scores.parquet")
    score_cost = measurement_tools.measure_foveal(
        "score", index_root, "--model", "m", "--out", score_file
    )

    items = foveal.open(index_root).table(["id", "sacm"])
    features = np.array(items["sacm"].take(pc.index_in(pa.array(ids), items["id"])).to_pylist())
    start_time = time.process_time()
    baseline = fit_baseline(features, classes)
    fit_end_time = time.process_time()
    baseline.decision_function(features[:BASELINE_SCORED_ITEM_COUNT])
    score_seconds = (time.process_time() - fit_end_time) * ITEM_COUNT / BASELINE_SCORED_ITEM_COUNT
    fit_seconds = fit_end_time - start_time
    yield _make_row(f"train, {LABEL_COUNT:,} labels", train_cost, fit_seconds, target_speedup=5)
    yield _make_row(f"score, {ITEM_COUNT:,} items", score_cost, score_seconds, target_speedup=10)


def _make_row(title, cost, baseline_cpu_seconds, target_speedup):
    return {
        "50 concepts": title,
        "wall s": cost.wall_seconds,
        "peak MiB": cost.peak_mib,
        "CPU s": cost.cpu_seconds,
        "scikit-learn": baseline_cpu_seconds,
        "ratio": baseline_cpu_seconds / cost.cpu_seconds,
        "target min ratio": target_speedup,
    }
