"""The retrieval protocol of Chen et al.

Each labeled item is a query, and the items that share a label with it are relevant.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypedDict

import numpy as np
import pyarrow.compute as pc

from foveal.concepts.labels import Labels
from foveal.distances.fusion import Fusion
from foveal.execution.context import ExecutionContext
from foveal.execution.executor import Stage
from foveal.metrics import retrieval
from foveal.primitives.batching import make_batch_slices
from foveal.recipes.block import Block
from foveal.search.searcher import Searcher
from foveal.storage.snapshot import Snapshot
from foveal.storage.tiles import get_block_weights

# A batch of queries computes about this many distances, and has at least this many queries.
_DISTANCE_BATCH_SIZE = 2 << 20
_MIN_QUERY_BATCH_SIZE = 4
_SECONDS_PER_DISTANCE = 4e-8
_TARGET_TASK_SECONDS = 20

#: One row for each query. A key is a convention (`with_query` or `without_query`) and a metric.
_QueryMetrics: TypeAlias = dict[tuple[str, str], np.ndarray]
_CURVE_KEY = ("interpolated", "curve")


class RetrievalMetrics(TypedDict):
    """The mean retrieval metrics of a set of queries.

    Attributes
    ----------
    queries : int
        The number of queries.
    with_query, without_query : dict of float
        `precision@K`, `recall@K`, `f1@K` and `bounded_map@K` for each depth K, and `map`. The query
        counts as the first hit in `with_query`, and is not ranked in `without_query`.
    curve : list of float
        The interpolated precision at recall 0, 0.1, …, 1, without the query.
    """

    queries: int
    with_query: dict[str, float]
    without_query: dict[str, float]
    curve: list[float]


class RetrievalReport(RetrievalMetrics):
    """The `RetrievalMetrics` of all queries.

    `searched` is the number of ranked items, and `classes` has the metrics of each class's queries.
    """

    searched: int
    classes: dict[str, RetrievalMetrics]


@dataclass(frozen=True)
class RetrievalProtocol:
    """The parameters of a retrieval evaluation.

    Attributes
    ----------
    snapshot : Snapshot
        The items to rank.
    blocks : tuple of Block
        The blocks of the distance, with their weights.
    labels : Labels
        The queries and their classes.
    depths : tuple of int
        The values of K.
    ranks_labeled_only : bool
        Whether to rank only the items of `labels` instead of the whole snapshot.
    """

    snapshot: Snapshot
    blocks: tuple[Block, ...]
    labels: Labels
    depths: tuple[int, ...]
    ranks_labeled_only: bool

    def measure_queries(self, query_indices: np.ndarray) -> _QueryMetrics:
        """Rank the items for the queries at `query_indices` of `labels`, and return the metrics."""
        searcher = Searcher(self.snapshot, process_count=os.cpu_count() or 1)
        positions, weights = self.labels.positions, get_block_weights(self.blocks)
        memberships = (self.labels.targets > 0).astype(np.float32)
        # The items are in the order of their ids, which breaks ties.
        candidates = pc.sort_indices(searcher.items["id"]).to_numpy()
        if self.ranks_labeled_only:
            candidates = candidates[np.isin(candidates, positions)]
        results = []
        batch_size = _DISTANCE_BATCH_SIZE // len(self.snapshot) + _MIN_QUERY_BATCH_SIZE
        for batch in make_batch_slices(len(query_indices), batch_size):
            panels = searcher.load_queries(self.blocks, positions[query_indices[batch]])
            for rows, block_distances in searcher.iterate_distances(self.blocks, panels):
                queries = query_indices[batch][rows.start : rows.stop]
                distances = Fusion.from_distances(block_distances, weights).fuse_distances(
                    block_distances
                )
                # The query ranks first even if it has exact duplicates.
                distances[np.arange(len(queries)), positions[queries]] = distances.min(axis=1) - 1
                relevant_mask = np.zeros(distances.shape, bool)
                relevant_mask[:, positions] = memberships[queries] @ memberships.T > 0
                hit_mask = retrieval.compute_hit_mask(
                    distances.take(candidates, axis=1), relevant_mask.take(candidates, axis=1)
                )
                results.append(_compute_query_metrics(hit_mask, self.depths))
        return _concatenate_metrics(results)


def evaluate_retrieval(
    execution: ExecutionContext, protocol: RetrievalProtocol, max_query_count: int | None
) -> RetrievalReport:
    """Run `protocol` with all its queries, or with a seeded sample of `max_query_count`."""
    snapshot, labels = protocol.snapshot, protocol.labels
    queries = np.sort(np.random.default_rng(0).permutation(len(labels.positions))[:max_query_count])
    cpu_seconds = len(queries) * len(snapshot) * _SECONDS_PER_DISTANCE
    executor = execution.get_executor(cpu_seconds, snapshot.root)
    task_count = max(executor.slot_count, int(cpu_seconds / _TARGET_TASK_SECONDS))
    partitions = np.array_split(queries, min(len(queries), task_count))
    stage = Stage("Ranking", "queries", [len(partition) for partition in partitions])
    metrics = _concatenate_metrics(executor.map(protocol.measure_queries, partitions, stage))
    masks = dict(zip(labels.concepts, labels.targets[queries].T > 0, strict=True))
    classes = {name: _average_metrics(metrics, mask) for name, mask in masks.items() if mask.any()}
    return {
        **_average_metrics(metrics, np.ones(len(queries), bool)),
        "searched": len(labels.positions) if protocol.ranks_labeled_only else len(snapshot),
        "classes": classes,
    }


def _compute_query_metrics(hit_mask: np.ndarray, depths: Sequence[int]) -> _QueryMetrics:
    """Compute the metrics of the rankings in `hit_mask`, whose first column is the query."""
    metrics = {}
    for convention, mask in ("with_query", hit_mask), ("without_query", hit_mask[:, 1:]):
        relevant_counts = mask.sum(axis=1)
        for k in depths:
            bounded_precisions = retrieval.compute_bounded_average_precision_at(mask, k)
            metrics[convention, f"precision@{k}"] = retrieval.compute_precision_at(mask, k)
            metrics[convention, f"recall@{k}"] = retrieval.compute_recall_at(
                mask, relevant_counts, k
            )
            metrics[convention, f"f1@{k}"] = retrieval.compute_f1_at(mask, relevant_counts, k)
            metrics[convention, f"bounded_map@{k}"] = bounded_precisions
        metrics[convention, "map"] = retrieval.compute_average_precisions(mask, relevant_counts)
    metrics[_CURVE_KEY] = retrieval.compute_precision_curves(
        hit_mask[:, 1:], hit_mask[:, 1:].sum(axis=1)
    )
    return metrics


def _concatenate_metrics(results: Sequence[_QueryMetrics]) -> _QueryMetrics:
    return {key: np.concatenate([result[key] for result in results]) for key in results[0]}


def _average_metrics(metrics: _QueryMetrics, query_mask: np.ndarray) -> RetrievalMetrics:
    """Return the means of `metrics` over the queries in `query_mask`."""
    means: dict[str, dict[str, float]] = {"with_query": {}, "without_query": {}}
    for (convention, name), values in metrics.items():
        if convention in means:
            means[convention][name] = float(values[query_mask].mean())
    return RetrievalMetrics(
        queries=int(query_mask.sum()),
        with_query=means["with_query"],
        without_query=means["without_query"],
        curve=metrics[_CURVE_KEY][query_mask].mean(axis=0).tolist(),
    )
