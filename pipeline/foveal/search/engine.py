"""Resolution of a user's query and filters into the vectors and masks that `Searcher` takes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal import concepts, search
from foveal.errors import InvalidInputError, make_unknown_name_error
from foveal.recipes.block import AttachedBlock, Block
from foveal.search.searcher import Searcher
from foveal.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from foveal.search.query_images import QueryImage

_ITEM_KINDS = "image", "shot"
_MIN_CONCEPT_PROBABILITY = 0.5
_SCORING_BATCH_SIZE = 16_384


class SearchFilters(NamedTuple):
    """The arguments of `SearchEngine.compute_filter_mask`. A filter never changes a distance."""

    prefix: str | None
    kind: str | None
    concept: str | None
    model: str | None


class SearchEngine:
    """Answers queries by image or by id against `snapshot`.

    If `warm` is true, the items' blocks are cached in memory; see `Searcher`. A position is an
    item's ordinal in `snapshot`.
    """

    def __init__(self, snapshot: Snapshot, warm: bool = True) -> None:
        self._snapshot, self._searcher = snapshot, Searcher(snapshot, warm)
        self._probabilities_by_model: dict[str, np.ndarray] = {}

    @property
    def items(self) -> pa.Table:
        """The metadata that a search returns, with one row for each position."""
        return self._searcher.items

    def run_query(
        self,
        blocks: Sequence[Block],
        images: "QueryImage | Sequence[QueryImage] | None",
        ids: str | Sequence[str] | None,
        at: float | None,
        k: int,
        explain: bool,
        filters: SearchFilters,
    ) -> pa.Table:
        """Find the `k` nearest items to each of `images` or to each of `ids`.

        Parameters
        ----------
        blocks : sequence of Block
            The blocks to compare. A search by image omits the attached blocks.
        images, ids
            Exactly one is given, as a single query or as a list or tuple of queries.
        at : float or None
            The time in seconds of the frame to use, if `images` are videos.
        k : int
        explain : bool
            Whether to add the column `contributions`.
        filters : SearchFilters

        Returns
        -------
        pyarrow.Table
            The result of `Searcher.find_nearest`, without the column `query` for a single query.
        """
        if (images is None) == (ids is None):
            raise InvalidInputError("give either a query image or `id=`, but not both")
        argument: Any = images if ids is None else ids
        is_batch = isinstance(argument, list | tuple)
        batch = list(argument) if is_batch else [argument]
        if not len(self._snapshot):
            raise InvalidInputError(f"{self._snapshot.root} is empty; index some files first")
        if not batch:
            raise InvalidInputError("the list of queries is empty; give at least one image or id")
        allowed_mask = self.compute_filter_mask(*filters)
        if ids is None:
            # Attached vectors exist only for the items, and cannot be computed from an image.
            blocks = [block for block in blocks if not isinstance(block, AttachedBlock)]
            if not blocks:
                raise InvalidInputError("only attached vectors have a weight; search with `id=`")
            positions = None
            queries = search.query_images.extract_query_features(self._snapshot, blocks, batch, at)
        else:
            positions = np.array([self.find_position(item_id) for item_id in batch])
            queries = self._searcher.load_queries(blocks, positions)
        matches = self._searcher.find_nearest(blocks, queries, k, positions, allowed_mask, explain)
        return matches if is_batch else matches.drop_columns("query")

    def find_position(self, item_id: str) -> int:
        """Return the position of the item whose id or, failing that, shot name is `item_id`."""
        for column in ("id", "name"):
            position = pc.index(self.items[column], item_id).as_py()
            if position >= 0:
                return position
        ids, base_name = self.items["id"], item_id.rpartition("/")[2]
        example_ids = ids.filter(pc.match_substring(ids, base_name, ignore_case=True)) or ids
        hint = f"; ids look like {example_ids[0].as_py()!r}" if len(example_ids) else ""
        raise InvalidInputError(f"no item has the id {item_id!r}{hint}")

    def compute_filter_mask(
        self,
        prefix: str | None = None,
        kind: str | None = None,
        concept: str | None = None,
        model: str | None = None,
    ) -> np.ndarray | None:
        """Return the (items,) mask of the items that pass all filters, or None if none is given.

        Parameters
        ----------
        prefix : str, optional
            The required start of the id.
        kind : {"image", "shot"}, optional
        concept, model : str, optional
            The item's probability for `concept` under `model` must be at least 0.5.
        """
        masks = []
        if prefix:
            masks.append(pc.starts_with(self.items["id"], prefix).to_numpy())
        if kind:
            if kind not in _ITEM_KINDS:
                raise make_unknown_name_error("kind", kind, _ITEM_KINDS)
            masks.append(pc.equal(self.items["kind"], kind).to_numpy())
        if concept:
            masks.append(self.compute_probabilities(concept, model) >= _MIN_CONCEPT_PROBABILITY)
        return np.logical_and.reduce(masks) if masks else None

    def compute_probabilities(self, concept: str, model: str | None = None) -> np.ndarray:
        """Return each item's probability for `concept` under `model`. The result is cached.

        `model` may be omitted if exactly one model has the concept.
        """
        snapshot, models = self._snapshot, concepts.models
        model_name = self._find_model_name(concept) if model is None else model
        stored_model = models.find_model(snapshot, model_name)
        if concept not in stored_model.concepts:
            raise make_unknown_name_error("concept", concept, stored_model.concepts)
        if model_name not in self._probabilities_by_model:
            tiles = snapshot.split_into_tiles(_SCORING_BATCH_SIZE)
            scores = [models.compute_score_matrix(snapshot, stored_model, tile) for tile in tiles]
            classifier = models.load_model(snapshot.root, stored_model.arrays)
            self._probabilities_by_model[model_name] = classifier.compute_probabilities(
                np.vstack(scores)
            )
        return self._probabilities_by_model[model_name][:, stored_model.concepts.index(concept)]

    def _find_model_name(self, concept: str) -> str:
        """Return the name of the only model that has `concept`."""
        models = self._snapshot.manifest.models
        names = [name for name, model in models.items() if concept in model.concepts]
        if len(names) > 1:
            raise InvalidInputError(
                f"several models have {concept!r} ({', '.join(names)}); choose one with `model=`"
            )
        if not names:
            all_concepts = {name for model in models.values() for name in model.concepts}
            raise make_unknown_name_error("concept", concept, all_concepts)
        return names[0]
