"""Optimal binary labeling of a graph's nodes by minimum cut."""

import numpy as np

from foveal.primitives.jit import kernel

# Capacities are integer multiples of this unit, so that an arc saturates exactly and the maximum
# flow algorithm terminates.
CAPACITY_UNIT = 1 / 1024


class CutGraph:
    """An undirected graph that can be cut repeatedly with different per-node gains.

    Parameters
    ----------
    node_count : int
        The number of nodes.
    edges : (2, E) int array
        The two nodes of each edge.
    penalties : (E,) array
        The non-negative cost of giving the two nodes of each edge different labels.
    """

    def __init__(self, node_count: int, edges: np.ndarray, penalties: np.ndarray) -> None:
        # Each edge becomes two opposite arcs. The arcs are sorted by tail node (the compressed
        # sparse row layout), and each stores the index of its reverse arc.
        tails = edges.ravel()
        order = np.argsort(tails, kind="stable")
        sorted_indices = np.empty(len(order), np.uint32)
        sorted_indices[order] = np.arange(len(order))
        self._offsets = np.searchsorted(tails[order], np.arange(node_count + 1)).astype(np.uint32)
        self._heads = edges[::-1].ravel()[order].astype(np.uint32)
        self._reverse_arcs = np.roll(sorted_indices, len(penalties))[order]
        self._capacities = np.tile(penalties / CAPACITY_UNIT, 2).astype(np.int64)[order]

    def find_foreground(self, gains: np.ndarray) -> np.ndarray:
        """Return the node mask that maximizes its total gain minus the penalties of the cut edges.

        `gains` has shape (node_count,), and is each node's reward for being in the foreground.
        """
        excess, residuals = (gains / CAPACITY_UNIT).astype(np.int64), self._capacities.copy()
        return _push_flow(self._offsets, self._heads, self._reverse_arcs, residuals, excess) >= 0


@kernel
def _push_flow(
    offsets: np.ndarray,
    heads: np.ndarray,
    reverse_arcs: np.ndarray,
    residuals: np.ndarray,
    excess: np.ndarray,
) -> np.ndarray:
    """Push flow from the sources (positive excess) to the sinks (negative) by Dinic's algorithm.

    Each phase augments along paths to sinks at any depth, not only to the nearest. The result is
    each node's depth in the final residual graph, which is −1 on the sink side of the cut.
    """
    depths = np.empty(len(excess), np.int64)
    queue, path = np.empty(len(excess), np.uint32), np.empty(len(excess), np.uint32)
    while _compute_depths(offsets, heads, residuals, excess, depths, queue):
        next_arcs = offsets.copy()
        for source in range(len(excess)):
            node, path_length = source, 0
            while excess[source] > 0:
                if excess[node] < 0:  # The path has reached a sink, so augment along it.
                    flow = min(excess[source], -excess[node])
                    for arc in path[:path_length]:
                        flow = min(flow, residuals[arc])
                    for arc in path[:path_length]:
                        residuals[arc] -= flow
                        residuals[reverse_arcs[arc]] += flow
                    excess[source] -= flow
                    excess[node] += flow
                    node, path_length = source, 0
                elif next_arcs[node] < offsets[node + 1]:
                    arc = next_arcs[node]
                    if residuals[arc] > 0 and depths[heads[arc]] == depths[node] + 1:
                        path[path_length] = arc
                        node, path_length = heads[arc], path_length + 1
                    else:
                        next_arcs[node] += 1
                elif path_length:  # The node has no admissible arc left, so backtrack.
                    path_length -= 1
                    node = heads[reverse_arcs[path[path_length]]]
                    next_arcs[node] += 1
                else:
                    break
    return depths


@kernel
def _compute_depths(
    offsets: np.ndarray,
    heads: np.ndarray,
    residuals: np.ndarray,
    excess: np.ndarray,
    depths: np.ndarray,
    queue: np.ndarray,
) -> bool:
    """Fill `depths` by breadth-first search from the sources, with −1 for unreachable nodes.

    Return whether any sink is reachable.
    """
    queue_start, queue_end, has_reached_sink = 0, 0, False
    for node in range(len(excess)):
        depths[node] = 0 if excess[node] > 0 else -1
        queue[queue_end] = node
        queue_end += int(excess[node] > 0)  # This enqueues only the sources, without a branch.
    while queue_start < queue_end:
        tail = queue[queue_start]
        queue_start += 1
        has_reached_sink |= excess[tail] < 0
        for arc in range(offsets[tail], offsets[tail + 1]):
            if residuals[arc] > 0 and depths[heads[arc]] < 0:
                depths[heads[arc]] = depths[tail] + 1
                queue[queue_end] = heads[arc]
                queue_end += 1
    return has_reached_sink
