"""The `neighbors --approximate` command, and its recall for queries without near-duplicates."""

import json
from dataclasses import replace

import numpy as np

import foveal
from foveal.distances.sampling import sample_positions
from foveal.neighbors.ann_parameters import compute_recall
from foveal.neighbors.approximate import compute_ground_truth, plan_search, rerank_candidates
from foveal.neighbors.job import NeighborsJob
from tests.benchmarks import measurement_tools
from tests.benchmarks.large_indexes import build_crop_index

NEIGHBOR_COUNT = 12
# Each case is a recipe and an item count.
CASES = ("histograms", 100_000), ("histograms", 1_000_000), ("standard", 50_000)


def run_benchmark(data_directory, scratch_directory, cases=CASES, worker_count=2):
    output_path = scratch_directory / "approximate.parquet"
    flags = "-k", NEIGHBOR_COUNT, "--out", output_path, "--workers", worker_count, "--json"
    for recipe, item_count in cases:
        index_root = build_crop_index(
            data_directory, scratch_directory, item_count, recipe, worker_count
        )
        cost = measurement_tools.measure_foveal("neighbors", index_root, "--approximate", *flags)
        yield {
            "recipe": recipe,
            "items": item_count,
            "wall_s": round(cost.wall_seconds, 1),
            "cpu_s": round(cost.cpu_seconds, 1),
            "peak_mib": round(cost.peak_mib),
            "recall": round(json.loads(cost.output)["recall"], 3),
            **measure_recall_among_other_images(foveal.open(index_root), worker_count),
        }


def measure_recall_among_other_images(index, worker_count, query_count=300):
    """Measure the recall after removing the crops of each query's source image.

    The search parameters are those that the command chooses. They are calibrated with those crops
    present, so they retrieve fewer candidates than queries without near-duplicates would need.
    """
    k = NEIGHBOR_COUNT
    job = NeighborsJob(index.stored_snapshot, tuple(index.recipe.get_ranking_blocks()), k)
    with foveal.computing(workers=worker_count) as context:
        executor = context.get_executor(0, index.stored_snapshot.root)
        plan = plan_search(executor, job)
        ann_index, sample = executor.get_result(plan.ann_index), executor.get_result(plan.sample)
    files = index.table(["file"])["file"].combine_chunks()
    image_numbers = files.dictionary_encode().indices.to_numpy()
    max_crop_count = int(np.bincount(image_numbers).max())
    positions = sample_positions(len(index), query_count, seed=3)

    def select_other_images(candidates, column_count):
        """Return each row's first `column_count` candidates from other images, padded with -1."""
        same_image_mask = image_numbers[candidates] == image_numbers[positions, None]
        excluded_mask = same_image_mask | (candidates < 0)
        columns = np.argsort(excluded_mask, axis=1, kind="stable")[:, :column_count]
        return np.take_along_axis(np.where(excluded_mask, -1, candidates), columns, axis=1)

    # Both searches return `max_crop_count` extra items, to replace those that are removed.
    padded_k, candidate_count = k + max_crop_count, plan.parameters.candidate_count
    padded_parameters = plan.parameters._replace(candidate_count=candidate_count + max_crop_count)
    ground_truth = compute_ground_truth(replace(job, k=padded_k), positions, sample)
    query_blocks = job.read_blocks(positions)
    candidates = ann_index.search_candidates(query_blocks, positions, padded_parameters, padded_k)
    expected = select_other_images(ground_truth.neighbor_positions, k)
    retrieved = select_other_images(candidates, candidate_count)
    fused_distances = rerank_candidates(job, query_blocks, np.hstack([expected, retrieved]), sample)
    recall = compute_recall(fused_distances[:, :k], fused_distances[:, k:])
    return {"recall_other_images": round(recall, 3), **plan.parameters._asdict()}
