"""The distributed search for pairs of items that may be duplicates.

The search works on nodes, which are the distinct signatures; see `detection`.
"""

from collections.abc import Iterator
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from foveal.descriptors.signature import unpack_signatures
from foveal.duplicates import inverted_file
from foveal.duplicates.inverted_file import QuantizedVectors, merge_matches
from foveal.duplicates.verification import compute_layout_vectors, get_signature_block_name
from foveal.execution.executor import Executor, Future, Stage
from foveal.primitives.batching import make_batch_slices
from foveal.recipes.signature_block import SignatureBlock
from foveal.storage.rows import convert_to_matrix
from foveal.storage.snapshot import Snapshot

MAX_TILE_LENGTH = 65_536
_SAMPLES_PER_CELL = 24
_MERGE_FAN_IN = 8


class _SearchSpec(NamedTuple):
    """The blocks of one inverted file, and the limits on the matches that become candidates."""

    block_names: list[str]
    max_match_count: int
    min_cosine: float


class _Nodes(NamedTuple):
    """The ids of some nodes and their items' ordinals in the snapshot, sorted by the latter."""

    ids: np.ndarray
    positions: np.ndarray


class _ComponentState(NamedTuple):
    """The connected component of each node of a tile, and whether the node is a query."""

    components: np.ndarray
    query_mask: np.ndarray


class CandidateSearch:
    """The inverted files of a snapshot, in tiles that stay on the workers between searches.

    Parameters
    ----------
    executor : Executor
        The executor that builds and searches the inverted files.
    snapshot : Snapshot
        A snapshot whose recipe has a signature block.
    positions : (n,) int array
        For each node, the ordinal in `snapshot` of an item with that signature.
    """

    def __init__(self, executor: Executor, snapshot: Snapshot, positions: np.ndarray) -> None:
        self._executor, self._specs = executor, _choose_search_specs(snapshot)
        tile_count = max(executor.slot_count, ceil(len(positions) / MAX_TILE_LENGTH))
        self._node_ids_by_tile = np.array_split(
            np.argsort(positions), min(tile_count, len(positions))
        )
        tiles = [_Nodes(ids, positions[ids]) for ids in self._node_ids_by_tile]
        cell_count = inverted_file.choose_cell_count(len(positions))
        # Nodes are numbered by hash, so the first ones are a random sample.
        sample_ids = np.argsort(positions[: cell_count * _SAMPLES_PER_CELL])
        sample = _Nodes(sample_ids, positions[sample_ids])
        self._inverted_files: list[list[Future[QuantizedVectors]]] = []
        for spec in self._specs:
            centroids = executor.submit(partial(_fit_centroids, snapshot, spec, sample, cell_count))
            tasks = (partial(_quantize_tile, snapshot, spec, tile) for tile in tiles)
            self._inverted_files.append([executor.submit(task, centroids) for task in tasks])

    def find_pairs(self, components: np.ndarray, query_mask: np.ndarray) -> np.ndarray:
        """Find the most similar nodes of each query outside its connected component.

        Parameters
        ----------
        components : (n,) int64 array
            The label of the connected component of each node.
        query_mask : (n,) bool array
            True for the nodes that are queries.

        Returns
        -------
        (m, 2) int64 array
            Pairs of a query and a candidate. A pair may occur more than once.
        """
        states = [
            self._executor.submit(partial(_ComponentState, components[ids], query_mask[ids]))
            for ids in self._node_ids_by_tile
        ]
        stage = Stage("Searching for candidates", "tiles", [1] * len(self._specs) * len(states))
        pairs_by_tile = self._executor.iterate_results(self._submit_searches(states), stage)
        return np.concatenate(list(pairs_by_tile))

    def _submit_searches(self, states: list[Future[_ComponentState]]) -> Iterator[Future]:
        """Yield the future candidate pairs of each query tile, for each inverted file."""
        submit = self._executor.submit
        for spec, tiles in zip(self._specs, self._inverted_files, strict=True):
            tile_inputs = list(zip(tiles, states, strict=True))
            for query_inputs in tile_inputs:
                search = partial(_search_tile, spec)
                matches = [submit(search, *query_inputs, *inputs) for inputs in tile_inputs]
                # `Executor.reduce` would wait for these tasks, so query tiles could not overlap.
                while len(matches) > 1:
                    batches = make_batch_slices(len(matches), _MERGE_FAN_IN)
                    matches = [submit(merge_matches, *matches[batch]) for batch in batches]
                yield submit(partial(_select_pairs, spec), *query_inputs, matches[0])


def _choose_search_specs(snapshot: Snapshot) -> list[_SearchSpec]:
    """Return a search on the signatures, and if possible one on other blocks, which finds crops."""
    specs = [_SearchSpec([get_signature_block_name(snapshot)], max_match_count=2, min_cosine=0.8)]
    blocks = snapshot.recipe.computed_blocks
    embedding_names = [block.name for block in blocks if block.distance == "cosine"]
    histogram_names = [block.name for block in blocks if block.distance == "chi2"]
    if block_names := embedding_names[:1] or histogram_names:
        specs.append(_SearchSpec(block_names, max_match_count=3, min_cosine=0.4))
    return specs


def _read_vectors(snapshot: Snapshot, spec: _SearchSpec, positions: np.ndarray) -> np.ndarray:
    """Return the quantized search vectors of the items at `positions`."""
    block = snapshot.recipe.get_block(spec.block_names[0])
    batches = []
    for table in snapshot.scan_columns(spec.block_names, positions):
        vectors = np.hstack([convert_to_matrix(column) for column in table.columns])
        if isinstance(block, SignatureBlock):
            vectors = compute_layout_vectors(unpack_signatures(vectors))
        elif block.distance == "chi2":
            vectors = np.sqrt(vectors)  # The cosine then approximates the chi-squared similarity.
        batches.append(inverted_file.quantize_vectors(vectors))
    return np.concatenate(batches)


def _fit_centroids(
    snapshot: Snapshot, spec: _SearchSpec, sample: _Nodes, cell_count: int
) -> np.ndarray:
    # Sorting by id makes the centroids independent of the stored order.
    vectors = _read_vectors(snapshot, spec, sample.positions)[np.argsort(sample.ids)]
    return inverted_file.fit_centroids(vectors, cell_count)


def _quantize_tile(
    snapshot: Snapshot, spec: _SearchSpec, tile: _Nodes, centroids: np.ndarray
) -> QuantizedVectors:
    vectors = _read_vectors(snapshot, spec, tile.positions)
    return QuantizedVectors(vectors, tile.ids, inverted_file.find_nearest_cells(vectors, centroids))


def _search_tile(
    spec: _SearchSpec,
    query_tile: QuantizedVectors,
    query_state: _ComponentState,
    target_tile: QuantizedVectors,
    target_state: _ComponentState,
) -> np.ndarray:
    """Return the packed matches in `target_tile` of the queries in `query_tile`."""
    queries = QuantizedVectors(*(array[query_state.query_mask] for array in query_tile))
    components = query_state.components[query_state.query_mask], target_state.components
    return inverted_file.search_cells(queries, target_tile, *components, spec.max_match_count)


def _select_pairs(
    spec: _SearchSpec, tile: QuantizedVectors, state: _ComponentState, matches: np.ndarray
) -> np.ndarray:
    """Return the (m, 2) ids of query and target for the `matches` above `spec.min_cosine`."""
    cosines, target_ids = inverted_file.unpack_matches(matches)
    query_indices, ranks = np.nonzero(cosines > spec.min_cosine)
    query_ids = tile.ids[state.query_mask]
    return np.column_stack([query_ids[query_indices], target_ids[query_indices, ranks]])
