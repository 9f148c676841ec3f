"""Tuning of block weights to a user's labels.

The labeled files are split in half. The weights are fitted within one half, and evaluated with the
other half's items as queries. This runs as one task, whose size does not depend on the index's.
"""

from collections.abc import Sequence
from functools import partial
from typing import TypedDict

import numpy as np

from foveal.concepts.training_data import LabelSource, TrainingSetSpec, load_labels
from foveal.concepts.weight_fitting import LabeledDistances, fit_weights, is_significant_gain
from foveal.distances.kernels import Panels, compute_block_distances
from foveal.distances.sampling import STATISTICS_SAMPLE_SIZE, sample_positions
from foveal.distances.top_k import estimate_fusion
from foveal.errors import InvalidInputError, validate_minimum
from foveal.execution.context import ExecutionContext
from foveal.primitives.batching import make_batch_slices
from foveal.recipes.block import Block
from foveal.storage.snapshot import Snapshot
from foveal.storage.tiles import compute_tile_length, get_block_weights, load_panels

_MAX_ITEMS = 6000  # The limit on the labeled items that tuning samples.
# Each half needs this many files that contain a usable query.
_MIN_FILES_PER_HALF = 10
_MAX_PRECISION_DEPTH = 12
_MAX_HELD_OUT_QUERIES = 3000
_MAX_FITTING_DISTANCES = 32 << 20
# Subsampling draws the positives in groups of this size, which mostly share one concept.
_POSITIVE_GROUP_SIZE = 100
_QUERY_BATCH_SIZE = 256


class TuningReport(TypedDict):
    """The fitted weights, and their effect on the held-out queries."""

    weights: dict[str, float]  #: The new weight of each block. Their sum equals the previous sum.
    measure: str  #: The name of the metric, such as "precision@12".
    held_out: int  #: The number of held-out queries.
    before: float  #: The metric's mean under the previous weights.
    after: float  #: The metric's mean under the new weights.
    improved: bool  #: Whether the gain is statistically significant.


class TuningResult(TuningReport):
    """The result of `Index.tune`."""

    stored: bool  #: Whether the weights were committed.
    snapshot: int  #: The number of the index's current snapshot.


def tune_weights(
    context: ExecutionContext, snapshot: Snapshot, labels: LabelSource, seed: int
) -> TuningReport:
    """Fit and evaluate a weight for each block of `snapshot`, except the duplicate signature.

    Parameters
    ----------
    context : ExecutionContext
    snapshot : Snapshot
        It is not modified.
    labels : path, pyarrow.Table or None
        None labels each item with its directory.
    seed : int
        The non-negative seed of the subsampling and of the split.
    """
    blocks = [block for block in snapshot.recipe.blocks if block.descriptor != "signature"]
    if len(blocks) < 2:
        raise InvalidInputError(
            f"tuning needs two or more blocks to weight, and {snapshot.root} has {len(blocks)}"
        )
    validate_minimum("seed", seed, 0)
    dataset = TrainingSetSpec.from_labels(
        snapshot, tuple(block.name for block in blocks), load_labels(snapshot, labels)
    )
    dataset = _subsample_items(dataset, min(_MAX_ITEMS, compute_tile_length(blocks)), seed)
    # An estimate of 0 CPU seconds avoids starting a cluster for a single task.
    executor = context.get_executor(0, snapshot.root)
    return executor.get_result(executor.submit(partial(_fit_and_evaluate, dataset, blocks, seed)))


def _subsample_items(dataset: TrainingSetSpec, max_item_count: int, seed: int) -> TrainingSetSpec:
    """Return a random subset that reserves at least half of `max_item_count` for positives.

    The positives of one concept are drawn together, so that a small class keeps enough members.
    """
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(dataset.targets))
    positive_mask = dataset.targets.max(axis=1)[shuffled] > 0
    positives, negatives = shuffled[positive_mask], shuffled[~positive_mask]
    positives = positives[np.argsort(dataset.targets.argmax(axis=1)[positives], kind="stable")]
    group_ranks = rng.permutation(len(positives) // _POSITIVE_GROUP_SIZE + 1)
    item_ranks = group_ranks[np.arange(len(positives)) // _POSITIVE_GROUP_SIZE]
    positive_count = max(max_item_count // 2, max_item_count - len(negatives))
    positives = positives[np.argsort(item_ranks, kind="stable")][:positive_count]
    return dataset.select_items(np.sort(np.concatenate([positives, negatives])[:max_item_count]))


def _fit_and_evaluate(dataset: TrainingSetSpec, blocks: Sequence[Block], seed: int) -> TuningReport:
    """Fit within one half of the files. Each query of the other half then searches both halves."""
    rng = np.random.default_rng(seed)
    files, file_indices = np.unique(dataset.groups, return_inverse=True)
    train_mask = rng.permutation(len(files))[file_indices] % 2 == 0
    train_set, test_indices = dataset.select_items(train_mask), np.flatnonzero(~train_mask)
    test_counts = _count_relevant_items(dataset, test_indices)
    test_queries = rng.permutation(test_indices[test_counts > 0])[:_MAX_HELD_OUT_QUERIES]
    train_counts = _count_relevant_items(train_set, np.arange(len(train_set.groups)))
    train_queries = rng.permutation(np.flatnonzero(train_counts))
    _validate_file_count(train_set.groups[train_queries], dataset.groups[test_queries])

    snapshot, old_weights = dataset.snapshot, get_block_weights(blocks)
    sample = load_panels(snapshot, blocks, sample_positions(len(snapshot), STATISTICS_SAMPLE_SIZE))
    items = Panels.from_blocks(dataset.read_blocks(), [block.distance for block in blocks])
    train_items = items.take_items(np.flatnonzero(train_mask))
    train_queries = train_queries[: _MAX_FITTING_DISTANCES // (len(blocks) * len(train_set.groups))]
    labeled_distances = _compute_labeled_distances(train_set, train_items, train_queries, sample)
    weight_sum = old_weights.sum() or 1.0
    fractions = fit_weights(labeled_distances, old_weights / weight_sum)
    new_weights = np.array([float(f"{weight:.3g}") for weight in fractions.round(4) * weight_sum])
    del labeled_distances, train_items  # This lowers the task's peak memory.

    depth = min(_MAX_PRECISION_DEPTH, int(np.median(test_counts[test_counts > 0])))
    previous_precisions, new_precisions = np.empty((2, len(test_queries)))
    for batch in make_batch_slices(len(test_queries), _QUERY_BATCH_SIZE):
        labeled_distances = _compute_labeled_distances(dataset, items, test_queries[batch], sample)
        previous_precisions[batch] = labeled_distances.compute_precisions(old_weights, depth)
        new_precisions[batch] = labeled_distances.compute_precisions(new_weights, depth)
    return {
        "weights": dict(zip(dataset.blocks, new_weights.tolist(), strict=True)),
        "measure": f"precision@{depth}",
        "held_out": len(test_queries),
        "before": float(previous_precisions.mean()),
        "after": float(new_precisions.mean()),
        "improved": is_significant_gain(
            new_precisions - previous_precisions, dataset.groups[test_queries]
        ),
    }


def compute_relevance(dataset: TrainingSetSpec, query_indices: np.ndarray) -> np.ndarray:
    """Return the (queries, items) int8 relevance of all items to those at `query_indices`.

    An item is relevant (1) if it is positive for one of the query's concepts. Otherwise it is
    irrelevant (-1) if it is negative for one of them. All other items, and all items from the
    same file as the query, are 0.
    """
    relevance = np.zeros((len(query_indices), len(dataset.groups)), np.int8)
    for batch in make_batch_slices(len(query_indices), _QUERY_BATCH_SIZE):
        positive_mask = dataset.targets[query_indices[batch]] > 0
        concept_mask = positive_mask.any(axis=0)
        query_concepts = positive_mask[:, concept_mask].astype(np.float32)
        item_targets = dataset.targets[:, concept_mask].T
        for target in (-1, 1):  # 1 is assigned last, because it takes precedence.
            match_counts = query_concepts @ (item_targets == target).astype(np.float32)
            np.putmask(relevance[batch], match_counts > 0, target)
        relevance[batch][dataset.groups[query_indices[batch], None] == dataset.groups] = 0
    return relevance


def _count_relevant_items(dataset: TrainingSetSpec, query_indices: np.ndarray) -> np.ndarray:
    """Return the number of relevant items for each query.

    It is 0 for a query without an irrelevant item, for which all rankings are equally good.
    """
    relevance = compute_relevance(dataset, query_indices)
    return np.where((relevance < 0).any(axis=1), (relevance > 0).sum(axis=1), 0)


def _compute_labeled_distances(
    dataset: TrainingSetSpec, items: Panels, query_indices: np.ndarray, sample: Panels
) -> LabeledDistances:
    """Compare the `items` at `query_indices` with all `items`, with μ and σ from `sample`."""
    queries = items.take_items(query_indices)
    fusion = estimate_fusion(queries, sample, np.ones(len(dataset.blocks)))
    z_scores = compute_block_distances(queries, items)
    z_scores -= fusion.means[..., None]
    z_scores *= fusion.scales[..., None]
    return LabeledDistances(z_scores, compute_relevance(dataset, query_indices))


def _validate_file_count(train_files: np.ndarray, test_files: np.ndarray) -> None:
    """Raise unless the queries of each half come from enough distinct files."""
    file_count = min(len(np.unique(train_files)), len(np.unique(test_files)))
    if file_count < _MIN_FILES_PER_HALF:
        raise InvalidInputError(
            f"too few labels to tune: each half of the files needs {_MIN_FILES_PER_HALF} that have "
            f"both a relevant and an irrelevant item, and one half has {file_count}; "
            "label more files, in two or more classes"
        )
