"""An approximate nearest-neighbor (ANN) index of sketches, implemented with faiss.

The index is an inverted file: k-means divides the sketches into cells, and each coordinate is
quantized to four bits. This is the only module that requires the `approximate` extra.

faiss is limited to one thread before each operation. A task has one core, and the results then do
not depend on the machine's core count.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Self, cast

import faiss
import numpy as np

from foveal.neighbors.ann_parameters import AnnSearchParameters
from foveal.neighbors.sketches import SketchProjection

_MIN_SAMPLES_PER_CELL = 8


class AnnIndex(NamedTuple):
    """An inverted file of sketches. It is immutable, because tasks share it and may be retried."""

    projection: SketchProjection
    faiss_index: faiss.IndexIVFPQFastScan

    @classmethod
    def from_sample(
        cls, projection: SketchProjection, blocks: Sequence[np.ndarray], item_count: int
    ) -> Self:
        """Fit the cells and the quantizer, and return an empty index.

        Parameters
        ----------
        projection : SketchProjection
        blocks : sequence of (items, size) ndarray
            The blocks of a sample of the items.
        item_count : int
            The number of items N that will be added. The index has up to 2√N cells.
        """
        sketches = projection.compute_sketches(blocks)
        cell_count = min(round(2 * item_count**0.5), len(sketches) // _MIN_SAMPLES_PER_CELL)
        size = sketches.shape[1]
        faiss_index = cast(Any, faiss.index_factory(size, f"IVF{cell_count},PQ{size}x4fs"))
        # faiss otherwise prints a warning about the small number of samples per centroid.
        faiss_index.cp.min_points_per_centroid = faiss_index.pq.cp.min_points_per_centroid = 1
        faiss.omp_set_num_threads(1)
        faiss_index.train(sketches)
        return cls(projection, faiss_index)

    @property
    def cell_count(self) -> int:
        """The number of cells of the inverted file."""
        return self.faiss_index.nlist

    def add_items(self, blocks: Sequence[np.ndarray], positions: np.ndarray) -> Self:
        """Return a copy that also contains the items at `positions`, given their `blocks`."""
        faiss_index = deepcopy(self.faiss_index)
        faiss.omp_set_num_threads(1)
        faiss_index.add_with_ids(self.projection.compute_sketches(blocks), positions)
        return self._replace(faiss_index=faiss_index)

    def merge_indexes(self, *others: Self) -> Self:
        """Return a copy that also contains the items of `others`, which have the same cells."""
        faiss_index = deepcopy(self.faiss_index)
        for other in others:
            # `merge_from` empties its argument, so it receives a copy.
            faiss_index.merge_from(deepcopy(other.faiss_index), 0)
        return self._replace(faiss_index=faiss_index)

    def search_candidates(
        self,
        blocks: Sequence[np.ndarray],
        positions: np.ndarray,
        parameters: AnnSearchParameters,
        k: int,
    ) -> np.ndarray:
        """Find the items whose sketches are nearest to each query's sketch.

        Parameters
        ----------
        blocks : sequence of (queries, size) ndarray
            The blocks of the queries.
        positions : (queries,) ndarray
            Each query's ordinal in the snapshot. A query is not a candidate for itself.
        parameters : AnnSearchParameters
        k : int
            A query with fewer candidates than this is repeated with twice as many probed cells.

        Returns
        -------
        (queries, parameters.candidate_count) int64 ndarray
            Positions, nearest first. -1 replaces a missing candidate and the query itself.
        """
        sketches = self.projection.compute_sketches(blocks)
        probe_count, candidate_count = parameters
        candidates = np.empty((len(positions), candidate_count), np.int64)
        pending_indices = np.arange(len(positions))
        options = faiss.SearchParametersIVF()
        faiss.omp_set_num_threads(1)
        while len(pending_indices) and probe_count < 2 * self.cell_count:
            options.nprobe = min(probe_count, self.cell_count)
            _, hits = self.faiss_index.search(
                sketches[pending_indices], candidate_count, params=options
            )
            hits[hits == positions[pending_indices, None]] = -1
            candidates[pending_indices] = hits
            pending_indices = pending_indices[(hits >= 0).sum(axis=1) < k]
            probe_count *= 2
        return candidates
