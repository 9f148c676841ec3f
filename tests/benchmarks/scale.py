"""Search, training and scoring on a million items, and the all-pairs task graph for ten million."""

import time
from contextlib import suppress
from math import comb
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import foveal
from foveal.execution.cluster_connection import ClusterConnection
from foveal.execution.dask_executor import DaskExecutor
from foveal.neighbors.exact import find_all_neighbors
from foveal.neighbors.job import NeighborsJob
from tests.benchmarks import measurement_tools
from tests.benchmarks.large_indexes import build_crop_index
from tests.benchmarks.latency import measure_warm_search_ms

ITEM_COUNT, LABELED_ITEM_COUNT, CONCEPT_COUNT = 1_000_000, 200_000, 4
_HISTOGRAM_BIN_COUNT = 702
_SIMULATED_SLOT_COUNT = 64


def run_benchmark(data_directory, scratch_directory):
    for measure in (measure_search, measure_concepts, measure_task_graph):
        yield from measure(data_directory, scratch_directory)


def measure_search(data_directory, scratch_directory):
    """Compare a warm search with one NumPy pass over an array of the same size."""
    index_root = build_crop_index(data_directory, scratch_directory, ITEM_COUNT, worker_count=2)
    search_ms = measure_warm_search_ms(foveal.open(index_root), query_count=10)
    array, pass_durations_ms = np.ones(ITEM_COUNT * _HISTOGRAM_BIN_COUNT, np.float32), []
    for _ in range(3):
        start_time = time.perf_counter()
        array.max()
        pass_durations_ms.append(1000 * (time.perf_counter() - start_time))
    yield {
        "warm search, ms": search_ms,
        "one pass, ms": min(pass_durations_ms),
        "ratio": search_ms / min(pass_durations_ms),
        "target max ratio": 2,
    }


def measure_concepts(data_directory, scratch_directory):
    """Measure the time and the peak memory of `train` and `score`."""
    index_root = build_crop_index(data_directory, scratch_directory, ITEM_COUNT, worker_count=2)
    labeled_positions = np.arange(0, ITEM_COUNT, ITEM_COUNT // LABELED_ITEM_COUNT)
    ids = foveal.open(index_root).table(["id"])["id"].take(labeled_positions)
    classes = pc.utf8_slice_codeunits(ids, 0, 3)
    label_tables = []
    for concept in classes.unique()[:CONCEPT_COUNT]:
        labels, relevant_mask = pa.repeat(concept, len(ids)), pc.equal(classes, concept)
        label_tables.append(pa.table({"id": ids, "label": labels, "relevant": relevant_mask}))
    labels_path = scratch_directory / "labels.parquet"
    scores_path = scratch_directory / "scores.parquet"
    pq.write_table(pa.concat_tables(label_tables), labels_path)
    commands = [
        ("train", LABELED_ITEM_COUNT, ["--labels", labels_path, "--name", "model"]),
        ("score", ITEM_COUNT, ["--model", "model", "--out", scores_path]),
    ]
    for command, item_count, flags in commands:
        cost = measurement_tools.measure_foveal(command, index_root, *flags, "--workers", 2)
        yield {
            f"{CONCEPT_COUNT} concepts": f"{command}, {item_count:,} items",
            "wall s": cost.wall_seconds,
            "CPU s": cost.cpu_seconds,
            "peak MiB": cost.peak_mib,
            "target max MiB": 2048,
        }


class _RecordingExecutor(DaskExecutor):
    """Keeps every submitted future, and raises InterruptedError instead of waiting for a task."""

    def __init__(self, client):
        connection = ClusterConnection(client, wait_seconds=30)
        connection.slot_count = _SIMULATED_SLOT_COUNT
        connection.poll_workers = Mock(side_effect=InterruptedError)
        super().__init__(connection)
        self.futures = []

    def submit(self, task, *inputs):
        self.futures.append(super().submit(task, *inputs))
        return self.futures[-1]


def measure_task_graph(data_directory, scratch_directory, item_count=10_000_000):
    """Count the tasks that an all-pairs job submits before it first waits.

    The scheduler has no workers, and the manifest lists `item_count` rows that are not stored.
    """
    snapshot = foveal.open(
        build_crop_index(data_directory, scratch_directory, 2000)
    ).stored_snapshot
    [row_file] = snapshot.manifest.row_files
    snapshot = snapshot.make_draft(row_files=(row_file.replace(row_count=item_count),))
    job = NeighborsJob(snapshot, tuple(snapshot.recipe.get_ranking_blocks()), k=12)
    cluster = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        executor, start_time = _RecordingExecutor(client), time.perf_counter()
        context = Mock(get_executor=Mock(return_value=executor))
        with suppress(InterruptedError):
            find_all_neighbors(context, job, output=None)
        while executor.futures[-1].handle.key not in cluster.scheduler.tasks:
            time.sleep(0.01)
        seconds = time.perf_counter() - start_time
    yield {
        "items": item_count,
        "pairs of tiles": comb(len(snapshot.split_into_tiles(job.max_query_count)), 2),
        "tasks in flight": len(executor.futures),
        "s to build": seconds,
        "target max s": 10,
    }
