"""The report of an index. Every section has a size limit that is independent of the index."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.concepts import models
from foveal.errors import CorruptDataError, FovealError, StorageError, TransientError
from foveal.reports.gallery import Card, Gallery, Row, log_unreadable_source_files
from foveal.reports.pages import Page, render_template
from foveal.storage.maps import LAYERS
from foveal.storage.summary import IndexInfo, summarize_snapshot

#: Failures of the index's storage or the cluster. They fail a report, whereas any other
#: FovealError means that a feature does not apply to the index, and is shown in its section.
INFRASTRUCTURE_ERRORS = StorageError, CorruptDataError, TransientError

_CARDS_PER_ROW = 6
_MAX_QUERIES = 8
_MAX_CONCEPTS = 24
_MAX_DUPLICATE_GROUPS = 12
_MAX_FAILURE_REASONS = 20
# The limit on a model's size in bytes times the number of scored items: a few CPU-seconds.
_MAX_SCORING_COST = 4e11
_SCORING_BATCH_SIZE = 2048


class _ModelSection(NamedTuple):
    scored_count: int
    cards_by_concept: dict[str, list[Card]]


class _DuplicatesSection(NamedTuple):
    group_count: int
    redundant_count: int
    #: The size and the first cards of each of the largest groups.
    groups: list[tuple[int, list[Card]]]


def render_report(
    gallery: Gallery,
    search: Callable[..., pa.Table],
    find_duplicates: Callable[[], pa.Table],
    steps: Sequence[Mapping[str, object]] = (),
) -> Page:
    """Return the report of a snapshot, and log a warning if a source file is unreadable.

    Parameters
    ----------
    gallery
        The gallery of the snapshot.
    search, find_duplicates
        `Index.search` and `Index.duplicates`, bound to the same snapshot.
    steps
        The `steps` of the run report, if a job or the demo has just updated the index.
    """
    snapshot, builder = gallery.snapshot, _SectionBuilder(gallery)
    info, samples = summarize_snapshot(snapshot), _sample_items(gallery.items["id"])
    overlay_rows = samples[:_CARDS_PER_ROW] if gallery.has_maps else []
    cards_by_layer = [builder.make_cards(overlay_rows, layer) for layer in (None, *LAYERS)]
    with ThreadPoolExecutor(1) as pool:  # This thread runs while the workers find duplicates.
        searches_future = pool.submit(builder.build_searches, search, samples)
        models_future = pool.submit(builder.build_models)
        duplicates = builder.build_duplicates(find_duplicates)
    body = render_template(
        "overview.html",
        info=info,
        shot_count=pc.sum(pc.equal(gallery.items["kind"], "shot"), min_count=0).as_py(),
        searches=searches_future.result(),
        overlays=list(zip(*cards_by_layer, strict=True)),
        models=models_future.result(),
        duplicates=duplicates,
        failures=_group_failures(info),
        steps=steps,
    )
    log_unreadable_source_files(builder.cards)
    return Page(
        snapshot.manifest.source.root.name, body, snapshot, gallery.find_html_source_files()
    )


def group_duplicates(duplicates: pa.Table) -> pa.ListArray:
    """Convert a table of `group`, `id` and `keep` to one list of rows for each group.

    The largest group comes first. Within a group, the rows with `keep` come first.
    """
    groups = duplicates["group"].to_numpy()
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    sort_keys = [("size", "descending"), ("group", "ascending"), ("keep", "descending")]
    order = pc.sort_indices(duplicates.append_column("size", [sizes[group_indices]]), sort_keys)
    offsets = np.concatenate([[0], np.sort(sizes)[::-1].cumsum()])
    rows = duplicates.take(order).to_struct_array().combine_chunks()
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), rows)


class _SectionBuilder:
    """Builds the sections of one report. An unavailable section is replaced by its reason."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery, self._snapshot = gallery, gallery.snapshot
        #: The cards of all sections so far.
        self.cards: list[Card] = []

    def make_cards(self, rows: Sequence[Row], layer: str | None = None) -> list[Card]:
        cards = self._gallery.make_cards(rows, layer)
        self.cards.extend(cards)
        return cards

    def build_searches(
        self, search: Callable[..., pa.Table], queries: list[Row]
    ) -> list[tuple[Card, list[Card]]]:
        """Return the card of each query, with the cards of its matches."""
        if not queries:
            return []
        matches = search(id=[query["id"] for query in queries], k=_CARDS_PER_ROW - 1, explain=True)
        match_cards = self.make_cards(matches.to_pylist())
        return [
            (query_card, [card for card in match_cards if card.row["query"] == query_index])
            for query_index, query_card in enumerate(self.make_cards(queries))
        ]

    def build_models(self) -> dict[str, _ModelSection | str]:
        names = list(self._snapshot.manifest.models)[:_MAX_CONCEPTS] if len(self._snapshot) else []
        return {name: self._build_model(name, len(names)) for name in names}

    def build_duplicates(self, find_duplicates: Callable[[], pa.Table]) -> _DuplicatesSection | str:
        try:
            table = find_duplicates()
        except INFRASTRUCTURE_ERRORS:
            raise
        except FovealError as error:
            return str(error)
        groups = group_duplicates(table)
        largest_groups = [
            (len(rows), self.make_cards(rows[:_CARDS_PER_ROW]))
            for rows in groups[:_MAX_DUPLICATE_GROUPS].to_pylist()
        ]
        return _DuplicatesSection(len(groups), len(table) - len(groups), largest_groups)

    def _build_model(self, name: str, model_count: int) -> _ModelSection | str:
        """Score as many items as the cost limit allows, which `model_count` models share."""
        snapshot = self._snapshot
        try:
            model = models.find_model(snapshot, name)
        except FovealError as error:
            return str(error)
        max_scored_count = _MAX_SCORING_COST / model_count / model.arrays.size
        tile_stride = int(len(snapshot) / max_scored_count) + 1
        tiles = snapshot.split_into_tiles(_SCORING_BATCH_SIZE)[::tile_stride]
        tile_scores = (models.score_tile(snapshot, model, _CARDS_PER_ROW, tile) for tile in tiles)
        top_scores = models.select_top_rows(_CARDS_PER_ROW, *tile_scores)
        cards_by_concept = {
            concept: self.make_cards(top_scores.filter(pc.field("concept") == concept).to_pylist())
            for concept in model.concepts[: _MAX_CONCEPTS // model_count]
        }
        return _ModelSection(sum(map(len, tiles)), cards_by_concept)


def _sample_items(ids: pa.ChunkedArray) -> list[Row]:
    """Return rows at equal intervals in the sorted `ids`, which covers many directories."""
    sample_count = min(_MAX_QUERIES, len(ids))
    indices = ((np.arange(sample_count) + 0.5) * len(ids) / max(sample_count, 1)).astype(int)
    return [{"id": item_id} for item_id in ids.sort().take(indices).to_pylist()]


def _group_failures(info: IndexInfo) -> list[tuple[str, list[str]]]:
    """Return the most frequent failure reasons, each with the ids of its files."""
    ids_by_reason = defaultdict(list)
    for failure in info["failures"]:
        reason = failure["reason"].replace(f"{info['source']}/{failure['id']}", "the file")
        ids_by_reason[reason].append(failure["id"])
    return sorted(ids_by_reason.items(), key=lambda pair: -len(pair[1]))[:_MAX_FAILURE_REASONS]
