"""The quality of each recipe and kernel, and the ablation of Chen et al., through the commands.

Each public function yields the rows of one table. All values are percentages.
"""

import json
from pathlib import Path
from statistics import fmean

from foveal.recipes.recipe import BUILT_IN_RECIPES
from tests.benchmarks.measurement_tools import measure_foveal
from tests.benchmarks.workloads import RECIPE_NAMES

EXAMPLE_RECIPE_DIRECTORY = Path(__file__).parents[2] / "docs" / "recipes"
# Every second class of corel50. No parameter was tuned on these classes.
HELD_OUT_CLASSES = [f"{number:03d}" for number in range(2, 100, 4)]
SALIENCY_KEYS = ("detectors", "fusion", "cut", "margin")


def run_benchmark(data_directory, scratch_directory):
    for compare_variants in (compare_recipes, compare_kernels, compare_sfmf_variants):
        yield from compare_variants(data_directory, scratch_directory)


def compare_recipes(data_directory, scratch_directory):
    for recipe in RECIPE_NAMES:
        accuracy = _measure_classification(data_directory, scratch_directory, recipe)
        precisions = _measure_retrieval(data_directory, scratch_directory, recipe, recipe)
        yield {"recipe": recipe} | precisions | accuracy


def compare_kernels(data_directory, scratch_directory):
    for kernel in ("poly", "rbf", "linear"):
        for block in ("cm", "sacm"):
            flags = "--kernel", kernel, "--blocks", block
            accuracy = _measure_classification(data_directory, scratch_directory, "sacm", *flags)
            yield {"kernel": kernel, "block": block} | accuracy


def compare_sfmf_variants(data_directory, scratch_directory):
    sfmf_text = BUILT_IN_RECIPES["sfmf"].read_text()
    lines = [line for line in sfmf_text.splitlines() if not line.startswith(SALIENCY_KEYS)]
    no_saliency_text = "\n".join(lines)
    for area in ('"foreground"', '"background"'):
        no_saliency_text = no_saliency_text.replace(area, '"whole"')
    recipe_texts = {
        "bag of words": (EXAMPLE_RECIPE_DIRECTORY / "bag-of-words.toml").read_text(),
        "no saliency": no_saliency_text,
        "one map (rc)": (EXAMPLE_RECIPE_DIRECTORY / "sbmf.toml").read_text(),
        "mean of seven": sfmf_text.replace('"low-rank"', '"mean"'),
    }
    for i, (title, text) in enumerate(recipe_texts.items()):
        file = scratch_directory / f"variant{i}.toml"
        file.write_text(text)
        yield {"sfmf": title} | _measure_retrieval(
            data_directory, scratch_directory, file.stem, file
        )
    precisions = _measure_retrieval(data_directory, scratch_directory, "sfmf", "sfmf")
    yield {"sfmf": "low-rank"} | precisions


def _measure_classification(data_directory, scratch_directory, recipe, *flags):
    index_root = scratch_directory / f"scene8-{recipe}"
    measure_foveal("index", data_directory / "scene8", "--to", index_root, "--recipe", recipe)
    report = _run_evaluation("classification", index_root, "--train", 100, *flags)
    return {"scene8 accuracy": 100 * report["mean_accuracy"]}


def _measure_retrieval(data_directory, scratch_directory, index_name, recipe):
    index_root = scratch_directory / f"corel50-{index_name}"
    measure_foveal("index", data_directory / "corel50", "--to", index_root, "--recipe", recipe)
    report = _run_evaluation("retrieval", index_root, "-k", "10,12,20")
    held_out_metrics = [report["classes"][name]["with_query"] for name in HELD_OUT_CLASSES]
    return {
        "P@12": 100 * report["with_query"]["precision@12"],
        "held-out classes": 100 * fmean(metrics["precision@12"] for metrics in held_out_metrics),
        "without the query": 100 * report["without_query"]["precision@12"],
        "bounded mAP@10": 100 * report["with_query"]["bounded_map@10"],
        "bounded mAP@20": 100 * report["with_query"]["bounded_map@20"],
    }


def _run_evaluation(*arguments):
    return json.loads(
        measure_foveal("evaluate", *arguments, "--labels-from-folders", "--json").output
    )
