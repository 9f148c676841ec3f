"""The evaluation of a stored model by average precision (AP), as in TRECVID."""

from dataclasses import replace
from typing import TypedDict

import numpy as np
import pyarrow.compute as pc

from foveal.concepts.models import find_model
from foveal.concepts.scoring import score_positions
from foveal.concepts.stored_labels import StoredLabels
from foveal.concepts.training_data import LabelSource, load_labels
from foveal.errors import InvalidInputError
from foveal.execution.context import ExecutionContext
from foveal.metrics.average_precision import compute_inferred_average_precision
from foveal.metrics.retrieval import compute_average_precisions, compute_precision_curves
from foveal.storage.manifest import StoredModel
from foveal.storage.snapshot import Snapshot


class ConceptMetrics(TypedDict):
    """The quality of one concept's ranking.

    Attributes
    ----------
    relevant, judged : int
        The number of relevant and of judged items outside the training set.
    ap, inferred_ap : float
        The average precision, and its estimate from sampled judgments.
    curve : list of float
        The interpolated precision at recall 0, 0.1, …, 1.
    """

    relevant: int
    judged: int
    ap: float
    inferred_ap: float
    curve: list[float]


class ConceptsReport(TypedDict):
    """The quality of a stored model.

    Attributes
    ----------
    map, inferred_map : float
        The means of `ap` and of `inferred_ap` over the concepts that have a relevant item.
    training_items_left_out : int
        The number of labeled items that were excluded because the model was trained on them.
    concepts : dict of ConceptMetrics
        The metrics of each concept that is in both the model and the labels.
    """

    map: float
    inferred_map: float
    training_items_left_out: int
    concepts: dict[str, ConceptMetrics]


def evaluate_concepts(
    execution: ExecutionContext,
    snapshot: Snapshot,
    model_name: str,
    label_source: LabelSource,
    depth: int | None,
) -> ConceptsReport:
    """Rank the items that the model `model_name` was not trained on, and measure the rankings.

    `foveal.evaluate.concepts` describes the other parameters.
    """
    model, labels = find_model(snapshot, model_name), load_labels(snapshot, label_source)
    concepts = [concept for concept in model.concepts if concept in labels.concepts]
    if not concepts:
        raise InvalidInputError(
            f"the labels have none of the model's concepts, such as {model.concepts[0]!r}; "
            "use the same names as in training"
        )
    training_positions = _find_training_positions(snapshot, model)
    held_out_mask = ~np.isin(labels.positions, training_positions)
    if not held_out_mask.any():
        raise InvalidInputError(
            "the model was trained on every labeled item; evaluate it on others"
        )
    ranked_positions = labels.positions if labels.strata is None else np.arange(len(snapshot))
    positions = np.setdiff1d(ranked_positions, training_positions)
    scores = score_positions(execution, snapshot, model, positions)
    id_order = pc.sort_indices(snapshot.read_columns(["id"], positions)["id"]).to_numpy()
    labeled_indices = np.searchsorted(positions, labels.positions[held_out_mask])

    def expand_column(matrix: np.ndarray, concept: str) -> np.ndarray:
        """Return the column of `concept` for all `positions` in id order, with 0 if unlabeled."""
        values = np.zeros(len(positions), matrix.dtype)
        values[labeled_indices] = matrix[held_out_mask, labels.concepts.index(concept)]
        return values[id_order]

    metrics = {}
    for concept in concepts:
        concept_scores = scores[id_order, model.concepts.index(concept)]
        judgments = expand_column(labels.targets, concept)
        strata = None if labels.strata is None else expand_column(labels.strata, concept)
        metrics[concept] = _measure_concept(concept_scores, judgments, strata, depth)
    defined_metrics = [entry for entry in metrics.values() if entry["relevant"]]
    if not defined_metrics:
        raise InvalidInputError("no item outside the training set is labeled relevant; label some")
    return ConceptsReport(
        map=float(np.mean([entry["ap"] for entry in defined_metrics])),
        inferred_map=float(np.mean([entry["inferred_ap"] for entry in defined_metrics])),
        training_items_left_out=int((~held_out_mask).sum()),
        concepts=metrics,
    )


def _find_training_positions(snapshot: Snapshot, model: StoredModel) -> np.ndarray:
    """Return the positions of the items that `model` may have been trained on."""
    stored_labels = StoredLabels.from_file(snapshot, model.labels)
    if not len(stored_labels.ids):
        raise InvalidInputError(
            "the model's stored labels were lost, so its training items cannot be excluded; "
            "train it again"
        )
    # An equal id excludes an item even if the labels were copied from another index, because a
    # training item in the ranking would inflate the result.
    _, labels = replace(stored_labels, is_borrowed=False).match_items(snapshot)
    return labels.positions


def _measure_concept(
    scores: np.ndarray, judgments: np.ndarray, strata: np.ndarray | None, depth: int | None
) -> ConceptMetrics:
    """Rank the items by descending `scores`, keeping the order of ties, and compute the metrics.

    With `strata`, every item is ranked, as in a TREC run. Otherwise only the judged items are.
    """
    ranking = np.argsort(-scores, kind="stable")
    if strata is None:
        ranking, strata = ranking[judgments[ranking] != 0], np.abs(judgments)
    hit_mask = judgments[None, ranking[:depth]] > 0
    relevant_counts = np.array([np.sum(judgments > 0)])
    inferred_ap = compute_inferred_average_precision(
        judgments[ranking], strata[ranking], judgments[strata > 0], strata[strata > 0], depth
    )
    return ConceptMetrics(
        relevant=relevant_counts.item(),
        judged=int(np.count_nonzero(judgments)),
        ap=compute_average_precisions(hit_mask, relevant_counts).item(),
        inferred_ap=inferred_ap,
        curve=compute_precision_curves(hit_mask, relevant_counts)[0].tolist(),
    )
