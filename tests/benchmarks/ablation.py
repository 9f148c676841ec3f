"""The ablation tables of docs/quality.md, computed in memory without an index.

The recipes were tuned on the queries of every other class of corel50, starting with the first, and
on the even-numbered images of scene8. The results use the remaining queries and images, which this
module calls the test set.
"""

import hashlib
from io import BytesIO
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from foveal.distances.kernels import compute_pairwise_distances
from foveal.media.images import read_image
from foveal.metrics.classification import (
    compute_confusion_matrix,
    compute_mean_accuracy,
    split_train_test,
)
from foveal.recipes.recipe import Recipe
from foveal.svm.training_set import TrainingSet
from tests.recipes.in_memory import extract_features, fit_vocabularies
from tests.support.training import train_svm_model

PRECISION_CUTOFF = 12
SPLIT_COUNT = 5
HISTOGRAM_BLOCK_NAMES = ["fg_h", "fg_s", "fg_lbp", "bg_h", "bg_s", "bg_lbp"]
SQUARED_COORDINATES = np.linspace(-1, 1, 64, dtype=np.float32) ** 2
CENTERED_GAUSSIAN = np.exp(-2 * np.add.outer(SQUARED_COORDINATES, SQUARED_COORDINATES))
# These maps replace the saliency map, to measure what it contributes.
FIXED_SALIENCY_MAPS = {
    "whole image": np.zeros_like(CENTERED_GAUSSIAN),
    "center prior": CENTERED_GAUSSIAN,
}


class Dataset(NamedTuple):
    """Labeled images, ordered by a hash of their ids, as an index orders its vocabulary sample."""

    images: list[np.ndarray]
    labels: np.ndarray
    test_indices: np.ndarray


def run_benchmark(data_directory: Path, scratch_directory: Path, stride: int = 1):
    """Yield the table rows. A `stride` above 1 subsamples both datasets, for a quick check."""
    cv2.setNumThreads(1)
    corel_dataset = load_dataset(data_directory, "corel50", stride)
    scene_dataset = load_dataset(data_directory, "scene8", stride)
    altered_images = [
        downscale_and_compress(corel_dataset.images[i]) for i in corel_dataset.test_indices
    ]

    def evaluate_variants(table_name, recipe, variants):
        """Extract the blocks of `recipe` once, and yield a row for each recipe in `variants`."""
        vocabularies = fit_vocabularies(recipe, corel_dataset.images)
        corel_blocks = extract_features(recipe, vocabularies, corel_dataset.images)
        altered_blocks = extract_features(recipe, vocabularies, altered_images)
        vocabularies = fit_vocabularies(recipe, scene_dataset.images)
        scene_blocks = extract_features(recipe, vocabularies, scene_dataset.images)
        for name, variant in variants.items():
            yield {
                "table": table_name,
                "variant": name,
                "corel50": measure_precision(variant, corel_dataset, corel_blocks),
                "altered queries": measure_precision(
                    variant, corel_dataset, corel_blocks, altered_blocks
                ),
                "scene8": measure_accuracy(variant, scene_dataset, scene_blocks),
            }

    standard, hybrid = Recipe.from_built_in("standard"), Recipe.from_built_in("hybrid")
    histograms = select_blocks(standard, *HISTOGRAM_BLOCK_NAMES)
    edge_settings = [
        {"name": "edges", "descriptor": "edges"},
        {"name": "salient_edges", "descriptor": "edges", "salient": True},
    ]
    edges, salient_edges = Recipe(name="edges", blocks=edge_settings).blocks
    extended = standard.replace(blocks=(*standard.blocks, edges, salient_edges))
    variants = {
        "standard": standard,
        "histograms": histograms,
        **{name: select_blocks(extended, name) for name in ("fisher", "edges", "salient_edges")},
        "standard and edges": standard.replace(blocks=(*standard.blocks, edges.replace(weight=4))),
    }
    yield from evaluate_variants("components", extended, variants)
    variants = {
        "hybrid": hybrid,
        "net": select_blocks(hybrid, "net"),
        "three network blocks": select_blocks(hybrid, "net", "fg_net", "bg_net"),
    }
    yield from evaluate_variants("components", hybrid, variants)
    with mock.patch("foveal.descriptors.projection._WHITENING_PASS_COUNT", 0):
        yield from evaluate_variants("components", standard, {"standard, plain PCA": standard})
    for detector in "sr", "hc":
        fused = standard.replace(detectors=("mb", detector))
        yield from evaluate_variants("components", fused, {f"standard, mb and {detector}": fused})

    for name, fixed_map in FIXED_SALIENCY_MAPS.items():
        with mock.patch("foveal.recipes.image_context.ImageContext.saliency", fixed_map):
            variants = {"standard": standard, "histograms": histograms}
            yield from evaluate_variants(name, standard, variants)
            yield from evaluate_variants(name, hybrid, {"hybrid": hybrid})

    yield from evaluate_small_samples(corel_dataset, [standard, hybrid])


def evaluate_small_samples(dataset, recipes):
    """Yield the precision of `recipes` with vocabularies fitted on a few non-test classes."""
    for image_count, class_count in (5, 1), (20, 2), (100, 5), (500, 10):
        candidate_indices = np.flatnonzero(np.isin(dataset.labels, 2 * np.arange(class_count)))
        sample = [dataset.images[i] for i in candidate_indices[:image_count]]
        row = {"table": "small samples", "variant": f"{image_count} images, classes: {class_count}"}
        for recipe in recipes:
            blocks = extract_features(recipe, fit_vocabularies(recipe, sample), dataset.images)
            row[recipe.name] = measure_precision(recipe, dataset, blocks)
        yield row


def load_dataset(data_directory, name, stride=1):
    """Decode every `stride`-th image of the dataset `name`, which has one directory per class."""
    paths = sorted((data_directory / name).glob("*/*"))
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    test_mask = (labels if name == "corel50" else np.arange(len(paths))) % 2 == 1
    ids = [f"{path.parent.name}/{path.name}" for path in paths]
    order = np.argsort([hashlib.sha256(item_id.encode()).hexdigest() for item_id in ids])[::stride]
    images = [read_image(BytesIO(paths[i].read_bytes()), 256).rgb for i in order]
    return Dataset(images, labels[order], np.flatnonzero(test_mask[order]))


def downscale_and_compress(rgb):
    """Return `rgb` at three quarters of its size, after JPEG compression at quality 75."""
    file, size = BytesIO(), (round(0.75 * rgb.shape[1]), round(0.75 * rgb.shape[0]))
    Image.fromarray(rgb).resize(size, Image.Resampling.LANCZOS).save(file, "JPEG", quality=75)
    return read_image(file, None).rgb


def select_blocks(recipe, *names):
    """Return `recipe` with only the named blocks, all of which are used for classification."""
    return recipe.replace(blocks=[recipe.get_block(name).replace(concepts=True) for name in names])


def measure_precision(recipe, dataset, item_blocks, query_blocks=None):
    """Return the retrieval precision of `recipe`. The queries default to the test images."""
    if query_blocks is None:
        query_blocks = {name: block[dataset.test_indices] for name, block in item_blocks.items()}
    fused_distances = 0
    for block in recipe.get_ranking_blocks():
        distances = compute_pairwise_distances(
            query_blocks[block.name], item_blocks[block.name], block.distance
        )
        stds = np.maximum(distances.std(axis=1, keepdims=True), 1e-3)
        fused_distances += block.weight * distances / stds
    return compute_precision(dataset, fused_distances)


def compute_precision(dataset, distances):
    """Return the precision at 12 in percent, from the (test image, image) `distances`.

    The query image itself counts as a match.
    """
    nearest_indices = np.argpartition(distances, PRECISION_CUTOFF)[:, :PRECISION_CUTOFF]
    match_mask = dataset.labels[nearest_indices] == dataset.labels[dataset.test_indices, None]
    return round(100 * np.mean(match_mask), 1)


def measure_accuracy(recipe, dataset, item_blocks):
    """Return the accuracy of Foveal's SVMs on the concept blocks of `recipe`."""
    blocks = [block for block in recipe.blocks if block.concepts]
    distances = [block.distance for block in blocks]

    def train_and_score(train_indices, test_indices, targets):
        train_features = [item_blocks[block.name][train_indices] for block in blocks]
        test_features = [item_blocks[block.name][test_indices] for block in blocks]
        concepts = tuple(map(str, range(targets.shape[1])))
        model = train_svm_model(
            TrainingSet(train_features, distances, concepts, targets, train_indices)
        )
        return model.compute_scores(test_features)

    return measure_mean_accuracy(dataset, train_and_score)


def measure_mean_accuracy(dataset, train_and_score):
    """Return the mean per-class accuracy on the test images in percent, over random splits.

    Each split trains on 100 images per class. `train_and_score(train_indices, test_indices,
    targets)` receives one-versus-rest targets of ±1, and returns the test scores of each class.
    """
    labels, class_sizes = dataset.labels, np.bincount(dataset.labels)
    class_count, train_count_per_class = len(class_sizes), min(100, class_sizes.min() // 2)
    accuracies = []
    for seed in range(SPLIT_COUNT):
        groups = np.arange(len(labels))
        train_mask = split_train_test(
            labels, groups, train_per_class=train_count_per_class, seed=seed
        )
        train_indices = np.flatnonzero(train_mask)
        test_indices = np.setdiff1d(dataset.test_indices, train_indices)
        targets = 2 * np.eye(class_count, dtype=np.int8)[labels[train_indices]] - 1
        predictions = train_and_score(train_indices, test_indices, targets).argmax(axis=1)
        confusion = compute_confusion_matrix(labels[test_indices], predictions, class_count)
        accuracies.append(compute_mean_accuracy(confusion))
    return round(100 * np.mean(accuracies), 1)
