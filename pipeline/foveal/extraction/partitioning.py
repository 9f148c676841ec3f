"""Cost estimates for listed files, and their division into partitions of equal work."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.io import names
from foveal.recipes.recipe import Recipe
from foveal.sources.source import match_paths

_MIN_TASK_SECONDS, _MAX_TASK_SECONDS = 1.0, 20.0
_MAX_FILES_PER_TASK = 4096
_TASKS_PER_SLOT = 16
_VIDEO_BYTES_PER_IMAGE = 100_000
_VIDEO_SECONDS_PER_BYTE, _IMAGE_SECONDS_PER_BYTE = 2e-7, 1e-8


def estimate_image_counts(files: pa.Table) -> np.ndarray:
    """Estimate the number of distinct images in each listed file: 1, or more for a video."""
    video_mask = match_paths(files, names.VIDEO_PATTERN).to_numpy()
    return np.where(video_mask, files["size"].to_numpy() // _VIDEO_BYTES_PER_IMAGE + 1, 1)


def estimate_seconds_per_image(recipe: Recipe) -> float:
    """Estimate the CPU seconds of feature extraction for one decoded image."""
    slow_detector_count = len(set(recipe.detectors) - {"sr", "mb"})
    vocabulary_count = len(
        {b.vocabulary_key for b in recipe.computed_blocks if b.sample_image_counts}
    )
    return 0.0005 + 0.002 * slow_detector_count + 0.0015 * vocabulary_count


def estimate_file_seconds(files: pa.Table, recipe: Recipe) -> np.ndarray:
    """Estimate the CPU seconds to decode each listed file and extract its features."""
    video_mask = match_paths(files, names.VIDEO_PATTERN).to_numpy()
    seconds_per_byte = np.where(video_mask, _VIDEO_SECONDS_PER_BYTE, _IMAGE_SECONDS_PER_BYTE)
    return estimate_seconds_per_image(recipe) + files["size"].to_numpy() * seconds_per_byte


def partition_files(
    files: pa.Table, seconds: np.ndarray, slot_count: int, max_file_count: int | None = None
) -> list[np.ndarray]:
    """Divide `files` into partitions of about equal `seconds`, equally many for each slot.

    Returns the row indices of each partition, with the longest partition first.
    """
    seconds_per_slot = float(seconds.sum()) / slot_count
    task_seconds = np.clip(seconds_per_slot / _TASKS_PER_SLOT, _MIN_TASK_SECONDS, _MAX_TASK_SECONDS)
    task_seconds = seconds_per_slot / np.ceil(seconds_per_slot / task_seconds)
    name_order = pc.sort_indices(files["file"]).to_numpy()
    expensive_mask = seconds[name_order] >= task_seconds  # Each of these files is a partition.
    cheap_file_indices = name_order[~expensive_mask]
    task_numbers = (
        seconds[cheap_file_indices].cumsum() - seconds[cheap_file_indices] / 2
    ) // task_seconds
    groups = [
        *name_order[expensive_mask, None],
        *np.split(cheap_file_indices, np.flatnonzero(np.diff(task_numbers)) + 1),
    ]
    max_file_count = max_file_count or _MAX_FILES_PER_TASK
    partitions = [
        partition
        for group in groups
        if len(group)
        for partition in np.array_split(group, -(-len(group) // max_file_count))
    ]
    # Rounding keeps partitions of about equal length in the order of their names.
    return sorted(partitions, key=lambda rows: -round(4 * seconds[rows].sum() / task_seconds))
