"""The gain of `foveal tune` on held-out queries, from the recipe's weights and from equal ones."""

import shutil

import foveal
from tests.benchmarks.workloads import remove_directory


def run_benchmark(data_directory, scratch_directory):
    for recipe in ("standard", "sfmf"):
        index_root = scratch_directory / f"corel50-{recipe}"
        foveal.index(data_directory / "corel50", index_root, recipe=recipe)
        index = foveal.open(
            shutil.copytree(index_root, remove_directory(scratch_directory / "tuned"))
        )
        equal_weights = {block.name: 1 for block in index.recipe.get_ranking_blocks()}
        for title, weights in {"the recipe's": {}, "all 1": equal_weights}.items():
            index.set_weights(weights)
            report = index.tune(store=False)
            metrics = {key: report[key] for key in ("held_out", "before", "after", "improved")}
            yield {"recipe": recipe, "starting weights": title} | metrics
