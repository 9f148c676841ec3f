"""The exact `foveal neighbors` command, compared with scikit-learn's chi-square kernel."""

import time

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics.pairwise import additive_chi2_kernel

import foveal
from tests.benchmarks import measurement_tools
from tests.benchmarks.large_indexes import build_crop_index
from tests.support.reference import compute_reference_fused_distances

# Each case is an item count, a recipe, and the target speedup over scikit-learn.
CASES = [
    (30_000, "histograms", 12),
    (50_000, "histograms", 22),
    (150_000, "histograms", 22),
    (50_000, "standard", None),
]
_CHECKED_QUERY_COUNT = 4
_BASELINE_QUERY_COUNT, _BASELINE_ITEM_COUNT = 300, 10_000


def run_benchmark(data_directory, scratch_directory):
    output_path = scratch_directory / "neighbors.parquet"
    # This run compiles the kernels, so that the measured runs do not.
    small_root = build_crop_index(data_directory, scratch_directory, 2000)
    measurement_tools.measure_foveal("neighbors", small_root, "--out", output_path)
    for item_count, recipe, target_ratio in CASES:
        index_root = build_crop_index(data_directory, scratch_directory, item_count, recipe, 2)
        cost = measurement_tools.measure_foveal(
            "neighbors", index_root, "--out", output_path, "--workers", 2
        )
        index = foveal.open(index_root)
        names = [block.name for block in index.recipe.get_ranking_blocks()]
        blocks = dict(
            zip(names, index.stored_snapshot.read_blocks(names, range(item_count)), strict=True)
        )
        pair_rate, baseline_rate = item_count**2 / cost.cpu_seconds, _measure_baseline_rate(blocks)
        yield {
            "items": item_count,
            "dimensions": sum(matrix.shape[1] for matrix in blocks.values()),
            "wall s": cost.wall_seconds,
            "peak MiB": cost.peak_mib,
            "million pairs per CPU-s": pair_rate / 1e6,
            "scikit-learn": baseline_rate / 1e6,
            "ratio": pair_rate / baseline_rate,
            "target min ratio": target_ratio,
            "largest error": _compute_max_error(index, blocks, pq.read_table(output_path)),
        }


def _measure_baseline_rate(blocks):
    """Return the pairs per CPU second of scikit-learn on the concatenated `blocks`."""
    vectors = np.abs(np.hstack([matrix[:_BASELINE_ITEM_COUNT] for matrix in blocks.values()]))
    start_time = time.process_time()
    additive_chi2_kernel(vectors[:_BASELINE_QUERY_COUNT], vectors)
    return _BASELINE_QUERY_COUNT * len(vectors) / (time.process_time() - start_time)


def _compute_max_error(index, blocks, neighbors):
    """Return the largest distance error in `neighbors` against float64, for a few queries."""
    errors, ids = [], index.table(["id"])["id"]
    for position in np.linspace(0, len(index) - 1, _CHECKED_QUERY_COUNT).astype(int):
        query_blocks = {name: matrix[[position]] for name, matrix in blocks.items()}
        [distances] = compute_reference_fused_distances(
            query_blocks, blocks, index.info()["blocks"]
        )
        expected = np.sort(np.delete(distances, position))
        query_rows = neighbors.filter(pc.equal(neighbors["query_id"], ids[position]))
        actual = query_rows["distance"].to_numpy()
        errors.append(np.abs(actual - expected[: len(actual)]).max())
    return float(max(errors))
