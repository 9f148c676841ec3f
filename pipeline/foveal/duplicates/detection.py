"""Duplicate detection: search for candidate pairs, verify them, and group them.

Items with equal signatures form one node of the duplicate graph, and verified pairs are its edges.
Nodes are numbered in the order of their signatures' hashes, so that no result depends on the order
in which the items are stored.
"""

import hashlib
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.descriptors.signature import get_content_fractions, has_color, has_uniform_background
from foveal.duplicates import candidate_search, grouping, verification
from foveal.execution.context import ExecutionContext
from foveal.execution.executor import Executor, Stage
from foveal.storage.snapshot import Snapshot

SCHEMA = pa.schema([("group", pa.int64()), ("id", pa.string()), ("keep", pa.bool_())])
_CPU_SECONDS_PER_ITEM = 1e-4
_MAX_SEARCH_ROUNDS = 6
# The client holds this summary of each signature, while the thumbnails are read only by tasks.
_SUMMARY_DTYPE = np.dtype(
    [("hash", "u8"), ("fractions", "f4", 2), ("has_uniform_background", "?"), ("has_color", "?")]
)


def find_duplicates(execution: ExecutionContext, snapshot: Snapshot) -> pa.Table:
    """Find the groups of items that show the same image.

    Parameters
    ----------
    execution : ExecutionContext
        The context that provides the executor.
    snapshot : Snapshot
        The items. Its recipe must have a signature block.

    Returns
    -------
    pyarrow.Table
        One row per item that has a duplicate, with the columns of `SCHEMA`. Groups are numbered
        from 1 in the order of their first ids. The one item to `keep` is first in its group.
    """
    verification.get_signature_block_name(snapshot)  # This validates the recipe.
    if len(snapshot) < 2:
        return SCHEMA.empty_table()
    executor = execution.get_executor(len(snapshot) * _CPU_SECONDS_PER_ITEM, snapshot.root)
    items = snapshot.read_columns(["id", "height", "width", "size"])
    # From here on, the items are in ascending order of id.
    positions = pc.sort_indices(items["id"]).to_numpy().astype(np.int64)
    tiles = snapshot.split_into_tiles(candidate_search.MAX_TILE_LENGTH)
    stage = Stage("Reading signatures", "items", [len(tile) for tile in tiles])
    summarize = partial(_summarize_signatures, snapshot)
    summaries = np.concatenate(executor.map(summarize, tiles, stage))[positions]
    _, first_indices, nodes = np.unique(summaries["hash"], return_index=True, return_inverse=True)
    node_positions, color_mask = positions[first_indices], summaries["has_color"][first_indices]
    representatives = _find_representatives(executor, snapshot, node_positions, color_mask)[nodes]
    duplicate_mask = np.bincount(representatives)[representatives] > 1
    duplicates = items.take(positions[duplicate_mask])
    return _build_result(duplicates, summaries[duplicate_mask], representatives[duplicate_mask])


def _summarize_signatures(snapshot: Snapshot, positions: range) -> np.ndarray:
    """Return a `_SUMMARY_DTYPE` record for each item at `positions`."""
    batches = []
    for signatures in verification.scan_signatures(snapshot, positions):
        signature_bytes = signatures.view(np.uint8).reshape(len(signatures), -1)
        hashes = b"".join(hashlib.sha256(row.data).digest()[:8] for row in signature_bytes)
        summaries = np.empty(len(signatures), _SUMMARY_DTYPE)
        summaries["hash"] = np.frombuffer(hashes, "<u8")
        summaries["fractions"] = get_content_fractions(signatures)
        summaries["has_uniform_background"] = has_uniform_background(signatures)
        summaries["has_color"] = has_color(signatures)
        batches.append(summaries)
    return np.concatenate(batches)


def _find_representatives(
    executor: Executor, snapshot: Snapshot, positions: np.ndarray, color_mask: np.ndarray
) -> np.ndarray:
    """Return the representative of each node. `positions` and `color_mask` are indexed by node."""
    search = candidate_search.CandidateSearch(executor, snapshot, positions)
    graph = verification.DuplicateGraph(executor, snapshot, positions)
    nodes = np.arange(len(positions))
    components, query_mask = nodes, np.ones(len(nodes), bool)
    for _ in range(_MAX_SEARCH_ROUNDS):
        previous_sizes = np.bincount(components)[components]
        graph.verify_candidates(search.find_pairs(components, query_mask))
        components = grouping.label_components(len(nodes), graph.edges)
        order = grouping.rank_representatives(graph.edges, color_mask)
        representatives = grouping.find_first_members(components, order)
        # A search returns few matches per node, so it can miss duplicates if all of them verify.
        # A component that has grown beyond two nodes is searched again from its representative.
        grown_mask = np.bincount(components)[components] > np.maximum(2, previous_sizes)
        query_mask = grown_mask & (representatives == nodes)
        if not query_mask.any():
            break
    # Groups are not transitive, so each node is verified against its component's representative.
    graph.verify_candidates(np.column_stack([representatives, nodes]))
    order = grouping.rank_representatives(graph.edges, color_mask)
    return grouping.assign_representatives(graph.edges, order)


def _build_result(items: pa.Table, summaries: np.ndarray, representatives: np.ndarray) -> pa.Table:
    """Number the groups of `items`, which are sorted by id, and choose the item to keep in each."""
    indices = np.arange(len(items))
    first_members = grouping.find_first_members(representatives, indices)
    groups = np.unique(first_members, return_inverse=True)[1] + 1
    heights, widths, file_sizes = (
        items[name].fill_null(0).to_numpy().astype(np.int64) for name in ("height", "width", "size")
    )
    shapes = np.column_stack([heights, widths])
    background_mask = summaries["has_uniform_background"]
    areas = grouping.compute_content_areas(groups, shapes, summaries["fractions"], background_mask)
    keep_mask = grouping.find_first_members(groups, np.lexsort((-file_sizes, -areas))) == indices
    table = pa.table([groups, items["id"], keep_mask], schema=SCHEMA)
    return table.take(np.lexsort((~keep_mask, groups)))
