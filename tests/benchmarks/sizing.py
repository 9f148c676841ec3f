"""The storage that each built-in recipe needs per item."""

import foveal
from tests.benchmarks.workloads import RECIPE_NAMES


def run_benchmark(data_directory, scratch_directory):
    for recipe in RECIPE_NAMES:
        index_root = scratch_directory / f"corel50-{recipe}"
        foveal.index(data_directory / "corel50", index_root, recipe=recipe)
        index = foveal.open(index_root)
        yield {
            "recipe": recipe,
            "ranked dimensions": sum(block.size for block in index.recipe.get_ranking_blocks()),
            "rows, kB per item": _sum_file_sizes(index_root / "rows") / 1e3 / len(index),
            "maps, kB per item": _sum_file_sizes(index_root / "maps") / 1e3 / len(index),
            "vocabulary, MB": _sum_file_sizes(index_root / "vocabularies") / 1e6,
        }


def _sum_file_sizes(directory):
    """Return the total size in bytes of the files below `directory`."""
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
